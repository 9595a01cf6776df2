"""The judge that the gateway's process imports. The provider holds the verdicts, and bills for them."""

import json
import os
from contextlib import closing
from http.client import HTTPConnection

from benchmarks.proxies.wire import HOST
from benchmarks.support_app.jobs import question_in
from whonext import Verdict

PATH = "/judge"
PORT_VARIABLE = "PROVIDER_PORT"


def judge(task, reply):
    with closing(HTTPConnection(HOST, int(os.environ[PORT_VARIABLE]))) as connection:
        connection.request("POST", PATH, json.dumps({"question": question_in(task.request), "reply": reply.text}))
        return Verdict(**json.load(connection.getresponse()))

"""The gateway's users. They keep their own record of what they were answered, and of the scores acknowledged."""

import http.client
import itertools
import json
import random
import threading
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from tests.server.gateways import CHAT
from tests.soak.providers import FAULTS, PROTOCOLS, SHAKY

CLIENTS = 10
TYPES = ("math", "code", "law")
MAX_TOKENS = 1000
DROPPED = (OSError, http.client.HTTPException)


class Task(NamedTuple):
    text: str
    model: str = "whonext"
    stream: bool = False
    max_tokens: int = MAX_TOKENS


class Clients:
    def __init__(self, gateway, seed):
        self._gateway, self._seed, self._numbers = gateway, seed, itertools.count()
        self._lock = threading.Lock()
        self.seen = Counter()  # of (what was sent, how it ended)
        self.answered = {}  # the episode's id, by the task's text
        self.owed = deque()  # each an id, and the scores still to be acknowledged for it, in order
        self.acknowledged = {}  # by id

    def task(self, told="", **settings):
        return Task(f"task-{self._seed}-{next(self._numbers)} {told}".strip(), **settings)

    def random_task(self, **settings):
        task = self.task(**settings)
        chance = random.Random(task.text)
        faults = [f"{name}={chance.choice([*FAULTS])}" for name in SHAKY if chance.random() < 0.12]
        model = chance.choice([*PROTOCOLS]) if chance.random() < 0.3 else "whonext"
        return task._replace(text=" ".join([task.text, *faults]), model=model, stream=chance.random() < 0.5)

    def send(self, tasks):
        with ThreadPoolExecutor(CLIENTS) as pool:
            return list(pool.map(self.visit, tasks))

    @contextmanager
    def in_the_background(self):
        over = threading.Event()

        def keep_visiting():
            while not over.is_set():
                if self.visit(self.random_task()) == "store_unavailable":
                    over.wait(0.02)

        with ThreadPoolExecutor(CLIENTS) as pool:
            running = [pool.submit(keep_visiting) for _ in range(CLIENTS)]
            try:
                yield
            finally:
                over.set()
            for each in running:
                each.result()

    def visit(self, task):
        ending = self.ask(task)
        self.rate()
        return ending

    def ask(self, task):
        try:
            ending, id = _read(task, self._gateway.send(CHAT, _body(task)))
        except DROPPED:
            ending, id = "dropped", None
        self._note("stream" if task.stream else "plain", ending)
        if id is not None:
            chance, self.answered[task.text] = random.Random(f"score/{task.text}"), id
            scores = [chance.randrange(9) / 8]
            if chance.random() < 0.02:  # a change of mind, which the policy must unlearn
                scores.append((scores[0] + 0.5) % 1)
            self.owed.append((id, scores))
        return ending

    def hang_up(self, task):
        """Leave in the middle of a stream."""
        connection = self._gateway.begin(CHAT, _body(task))
        response = connection.getresponse()
        self._note("hang-up", response.status)
        response.close()
        connection.close()

    def rate(self, most=3):
        """Send a score or a batch that is owed, sometimes twice at once. What is not acknowledged stays owed."""
        with self._lock:
            batch = [self.owed.popleft() for _ in range(min(most, len(self.owed)))]
        if not batch:
            return
        body = [{"id": id, "score": scores[0]} for id, scores in batch]
        copies = 2 if random.Random(f"{self._seed}/{self.seen.total()}").random() < 0.3 else 1
        endings = self._post(body[0] if len(body) == 1 else body, copies)
        if "episode_not_found" in endings and len(batch) > 1:  # all or none, so one lost episode holds up the rest
            self.owed.extendleft(batch)
            for _ in batch:
                self.rate(1)
            return
        with self._lock:
            for id, scores in batch:
                if "ok" in endings:
                    self.acknowledged.setdefault(id, []).append(scores.pop(0))
                if scores:
                    self.owed.append((id, scores))

    def count(self, ending, sent=("plain", "stream")):
        return sum(self.seen[each, ending] for each in sent)

    def _post(self, body, copies):
        connections, endings, new = [], [], 0
        for _ in range(copies):
            try:
                connections.append(self._gateway.begin("/v1/feedback", body))
            except DROPPED:
                endings.append("dropped")
        for connection in connections:
            try:
                reply = json.loads(connection.getresponse().read())
                endings.append(reply["error"]["code"] if "error" in reply else "ok")
                new += reply.get("new", 0)
            except DROPPED:
                endings.append("dropped")
            connection.close()
        assert new <= (len(body) if isinstance(body, list) else 1), f"both copies of {body} were taken as new"
        for ending in endings:
            self._note("feedback", ending)
        if endings == ["ok", "ok"]:
            self._note("feedback twice", "ok")
        return endings

    def _note(self, sent, ending):
        with self._lock:
            self.seen[sent, ending] += 1


def _body(task):
    return {
        "model": task.model,
        "messages": [{"role": "user", "content": task.text}],
        "stream": task.stream,
        "max_tokens": task.max_tokens,
        "metadata": {"task_type": random.Random(f"type/{task.text}").choice(TYPES)},
    }


def _read(task, answer):
    """How the request ended, and the episode's id if that was with a whole reply."""
    if answer.status != 200:
        return answer.error[1], None
    if task.stream:
        events = [event.removeprefix(b"data: ") for event in answer.body.split(b"\n\n") if event]
        if events[-1] != b"[DONE]":
            assert "error" in json.loads(events[-1]), "a broken stream must end in an error"
            return "broken", None
        text = "".join(json.loads(event)["choices"][0]["delta"].get("content") or "" for event in events[:-1])
    else:
        text = answer.json["choices"][0]["message"]["content"]
    assert text[:-2] == "After some thought I make it ", "half a reply was passed off as a whole one"
    return "ok", answer.headers["x-whonext-episode"]

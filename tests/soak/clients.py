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

from tests.soak.protocols import APIS, TOOL, read
from tests.soak.providers import FAULTS, SHAKY, TEAM, name_in

CLIENTS = 10
TYPES = ("math", "code", "law")
MAX_TOKENS = 1000
DROPPED = (OSError, http.client.HTTPException)


class Task(NamedTuple):
    text: str
    model: str = "whonext"
    stream: bool = False
    max_tokens: int = MAX_TOKENS
    api: str = "chat"
    results: tuple[str, ...] = ()  # of the tool calls that make it a run
    named: bool = False  # a run that sends its name
    system: str = ""  # the prompt of an app, which sends no task type
    site: str = ""

    @property
    def name(self):
        return name_in(self.text)


class Owed(NamedTuple):
    name: str
    about: dict  # the id of a reply, or the name of a run
    scores: list  # still to be acknowledged, in order


class Clients:
    def __init__(self, gateway, seed):
        self._gateway, self._seed, self._numbers = gateway, seed, itertools.count()
        self._lock = threading.Lock()
        self.seen = Counter()  # of (what was sent, how it ended)
        self.asked = Counter()  # requests, by the task's name
        self.answered = {}  # the task's name, by the id of each whole reply
        self.completed = []  # tasks whose every request had one
        self.owed = deque()
        self.acknowledged = {}  # scores, by the task's name

    def task(self, told="", **settings):
        return Task(f"task-{self._seed}-{next(self._numbers)} {told}".strip(), **settings)

    def random_task(self, runs=0.15, **settings):
        task = self.task(**settings)
        chance = random.Random(task.text)

        def message(look, faults):
            told = [f"{name}={chance.choice(faults)}" for name in SHAKY if chance.random() < 0.08]
            return " ".join([task.name, *told, *[TOOL] * look])

        rounds = chance.choice([1, 2]) if chance.random() < runs else 0
        failures = [fault for fault, (_, failure) in FAULTS.items() if failure]
        return task._replace(
            text=message(rounds > 0, [*FAULTS]),
            model=chance.choice(TEAM) if chance.random() < 0.3 else "whonext",
            stream=chance.random() < 0.5,
            api=chance.choice([*APIS]),
            results=tuple(message(left > 0, failures) for left in reversed(range(rounds))),
            named=rounds > 0 and chance.random() < 0.5,
        )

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
        """Go on with a tool loop until it ends or fails, and owe one score for it all. Gives the last ending."""
        body, ids = body_of(task), []
        for result in (*task.results, None):
            ending, reply = self.request(task, body)
            if reply is None:
                break
            ids.append(reply.id)
            self.answered[reply.id] = task.name
            assert (reply.call is None) == (result is None), (task, reply)
            if result is None:
                self.completed.append(task)
            else:
                body |= APIS[task.api].going_on(body, reply, result)
        if ids and not task.system:  # an app's replies are rated in review
            chance = random.Random(f"score/{task.text}")
            scores = [chance.randrange(9) / 8]
            if chance.random() < 0.02:  # a change of mind, which the policy must unlearn
                scores.append((scores[0] + 0.5) % 1)
            about = {"run": task.name} if task.named else {"id": chance.choice(ids)}
            self.owed.append(Owed(task.name, about, scores))
        return ending

    def request(self, task, body=None):
        """One request, for which no score is owed."""
        api, body = APIS[task.api], body or body_of(task)
        with self._lock:
            self.asked[task.name] += 1
        try:
            ending, reply = read(api, task.stream, self._gateway.send(api.path, body, _headers(task)))
        except DROPPED:
            ending, reply = "dropped", None
        self._note(task.api, ending)
        return ending, reply

    def hang_up(self, task):
        """Leave in the middle of a stream."""
        self.asked[task.name] += 1
        connection = self._gateway.begin(APIS[task.api].path, body_of(task), _headers(task))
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
        body = [owed.about | {"score": owed.scores[0]} for owed in batch]
        copies = 2 if random.Random(f"{self._seed}/{self.seen.total()}").random() < 0.3 else 1
        endings = self._post(body[0] if len(body) == 1 else body, copies)
        if "episode_not_found" in endings and len(batch) > 1:  # all or none, so one lost episode holds up the rest
            self.owed.extendleft(batch)
            for _ in batch:
                self.rate(1)
            return
        with self._lock:
            for owed in batch:
                if "ok" in endings:
                    self.acknowledged.setdefault(owed.name, []).append(owed.scores.pop(0))
                if owed.scores:
                    self.owed.append(owed)

    def count(self, ending, sent=APIS):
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


def body_of(task):
    api = APIS[task.api]
    body = {"model": task.model, api.turns: [{"role": "user", "content": task.text}], "stream": task.stream}
    if task.system:
        body |= api.instructed(body, task.system)
    return body | {api.limit: task.max_tokens} | ({"tools": [api.tool]} if task.results else {})


def _headers(task):
    task_type = None if task.system else random.Random(f"type/{task.name}").choice(TYPES)
    headers = {"task-type": task_type, "run": task.named and task.name, "site": task.site}
    return {f"x-whonext-{name}": value for name, value in headers.items() if value}

"""An app of several prompts: its models and their judge, its users, and the people who rate its replies."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from tests.fakes.provider import Turn
from tests.processes import owner_of
from tests.soak import providers
from tests.soak.clients import CLIENTS, MAX_TOKENS, Clients, Owed, body_of
from tests.soak.protocols import APIS, LABELS, PROSE, TOOL
from tests.soak.stages import Soak

TEAM = (providers.BASELINE, "small", "mini")
PROMPTS = {  # whonext finds their sites
    "labels": "Sort this ticket for our support desk. Answer with one word, either billing or shipping.",
    "prose": "Write a kind reply to the customer of a lamp shop. Apologise once, and say what happens next.",
    "loop": "You handle refunds and spare parts. Always look up the order before you promise anything.",
}
CODING = "coding"  # a named site with no shadowing, since only there are runs handed over
FAULTS = ("rate-limit", "overload", "cut-early", "not-json", "no-usage")
TOKENS = 200
LONGEST = 9 * MAX_TOKENS  # that the limit on runs allows
MOST_BATCHES = 60


def settings(fake):
    return (
        f'baseline = "{providers.BASELINE}"\nshadow = true\n'
        "[rollout]\nstages = [0.5, 0.95]\nmargins = [0.3]\nmin_samples = 20\n"
        f"[sites.{CODING}]\nshadow = false\n"
        f'{providers.agents(fake, ["judge"], "[judge]")}rubric = "It helps."\n'
    )


def respond(request):
    """The agents are equally good, and word their prose differently."""
    chance = random.Random(f"{request.prompt}/{request.model}")
    if request.model == "judge":
        grade = {"quality": 1}
        verdict = Turn(json.dumps(grade | dict.fromkeys("123", grade)))
        return chance.choices([verdict, Turn("Hard to say."), Turn(status=503)], [18, 1, 1])[0]
    turn, asked = providers.respond(request), json.dumps(request.body)
    if PROMPTS["labels"] in asked:
        return replace(turn, text=chance.choices(LABELS, [19, 1])[0])
    return replace(turn, text=PROSE[request.model == providers.BASELINE])


class Users(Clients):
    def __init__(self, gateway, seed):
        super().__init__(gateway, seed)
        self.served = {}  # by prompt: the site of its latest reply
        self._reviewed = set()

    def random_task(self, runs=1, prompts=(*PROMPTS,), max_tokens=TOKENS):
        task = self.task(max_tokens=max_tokens)
        chance = random.Random(task.text)
        prompt = chance.choice([each for each in prompts if runs or each != "loop"])
        told = [f"{name}={chance.choice(FAULTS)}" for name in TEAM if chance.random() < 0.02]
        task = task._replace(text=" ".join([task.name, *told]), system=PROMPTS[prompt], api=chance.choice([*APIS]))
        if prompt == "loop":
            return task._replace(text=f"{task.text} {TOOL}", results=(f"{task.name} delivered",))
        return task._replace(stream=prompt == "prose")

    def request(self, task, body=None):
        ending, reply = super().request(task, body)
        if reply is not None:
            self.served[task.system] = reply.site
        return ending, reply

    def review(self):
        """Rate all that is offered."""
        for item in self._gateway.send("/v1/review?limit=100").json["data"]:
            for reply in item["replies"]:
                if (rated := (item["id"], reply["step"])) not in self._reviewed:
                    self._reviewed.add(rated)
                    about, score = {"id": item["id"], "step": reply["step"]}, float(reply["text"] != LABELS[1])
                    self.owed.append(Owed(providers.name_in(json.dumps(item)), about, [score]))
        for _ in range(len(self.owed) // 10 + 1):
            self.rate(10)

    def code(self, api):
        """A run whose tools keep failing. It passes if it is handed over, or else at its second attempt."""
        task = self.task(TOOL, api=api, named=True, system="Fix the bug.", site=CODING, max_tokens=TOKENS)
        task = task._replace(results=(*[f"{task.name} error {TOOL}"] * 2, f"{task.name} done"))
        for is_retry in (False, True):
            body, replies = body_of(task), []
            for result in (*task.results, None):
                ending, reply = self.request(task, body)
                assert ending == "ok"
                self.answered[reply.id] = task.name
                replies.append(reply)
                if result is not None:
                    body |= APIS[api].going_on(body, reply, result)
            passed = is_retry or len({reply.agent for reply in replies}) > 1
            assert self._post({"run": task.name, "score": float(passed)}, copies=2) == ["ok", "ok"]
            self.acknowledged.setdefault(task.name, []).append(float(passed))
            if passed:
                break
        return is_retry


class App(Soak):
    def __init__(self, fake, store, gateway):
        super().__init__(fake, store, gateway, Users)
        self.serving = set()  # workers that were seen to call a model

    def prove_every_site(self):
        for _ in range(MOST_BATCHES):
            shares = {row["name"]: row["share"] for row in self.gateway.send("/v1/sites").json["data"]}
            waiting = [name for name, prompt in PROMPTS.items() if not shares.get(self.clients.served.get(prompt))]
            if not waiting:
                return
            self.serve(10 * len(waiting) + 10, waiting)
        raise AssertionError(f"{waiting} got no plan: {self.gateway.send('/v1/sites').json}")

    def serve(self, tasks, prompts=(*PROMPTS,)):
        first = len(self.fake.requests)
        self.clients.send(self.clients.random_task(prompts=prompts) for _ in range(tasks))
        if not self.serving >= set(workers := self.gateway.workers()):
            for port in {request.port for request in self.fake.requests[first:]}:
                with suppress(LookupError):  # the connection has closed
                    self.serving.add(owner_of(port, workers))
        self.clients.review()

    def serve_on_every_worker(self):
        for _ in range(MOST_BATCHES):
            self.serve(3 * CLIENTS)
            if self.serving >= set(self.gateway.workers()):
                return
        raise AssertionError("a worker took no request")

    def spend_the_rest(self):
        """The plans are so cheap that the baseline is asked for most of it."""
        self.clients.send(self.clients.task(model=providers.BASELINE, max_tokens=LONGEST) for _ in range(8 * CLIENTS))
        self.reach_the_cap([LONGEST])

    def hand_over_and_retry(self):
        retried = []
        for _ in range(MOST_BATCHES):
            with ThreadPoolExecutor(CLIENTS) as pool:
                retried += pool.map(self.clients.code, [*APIS] * 2)
            if min(retried.count(True), retried.count(False)) >= 2:
                return
        raise AssertionError("too few runs were handed over")

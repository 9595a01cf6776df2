"""The stages of a soak: traffic, and disasters that are timed to catch calls in flight."""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.processes import owner_of
from tests.server.gateways import eventually
from tests.soak import providers
from tests.soak.books import entries
from tests.soak.clients import CLIENTS, MAX_TOKENS, Clients
from tests.soak.protocols import APIS
from whonext.core.records import Shadow
from whonext.learning.aggregates.runs import MAX_OVERLAP

SEED = int(os.environ.get("SOAK_SEED", 0))
TASKS = 200  # of ordinary traffic in a round
CAUGHT = 4  # calls that each disaster catches in flight
EVERY_FAULT = set(itertools.product(providers.SHAKY, providers.FAULTS, (False, True)))  # plain and streamed
EVERY_RUN = set(itertools.product(APIS, providers.SHAKY, (False, True)))  # with no name and with one


class Soak:
    def __init__(self, fake, store, gateway, clients=Clients):
        self.fake, self.store, self.gateway, self.clients = fake, store, gateway, clients(gateway, SEED)
        self.may_be_lost = set()  # the names of tasks that were under way when a worker was killed
        self.doomed = set()  # the calls known to be in the hands of one, each a task's name and an agent

    def traffic(self):
        clients = self.clients
        clients.send(clients.random_task() for _ in range(TASKS))
        for _ in range(5):  # on a busy machine, a call may time out before its own fault comes
            unmet = sorted(EVERY_FAULT - self.faults_met())
            clients.send(clients.task(f"{name}={fault}", model=name, stream=stream) for name, fault, stream in unmet)
            unbroken = [api for api in APIS if not clients.seen[api, "broken"]]
            clients.send(clients.task("gpt=cut-late", model="gpt", stream=True, api=api) for api in unbroken)
            clients.send(self._run(*kind) for kind in sorted(EVERY_RUN - self.runs_met()))
        clients.send(self._run(api, "steady", named=True, last="steady=cut-early") for api in APIS)
        self.fake.hold_again()
        for api in APIS:
            clients.hang_up(clients.task("steady=stall", model="steady", stream=True, api=api))

    def runs_met(self):
        return {(task.api, task.model, task.named) for task in self.clients.completed if task.results}

    def prove_a_plan(self):
        """Until it serves, and it is the baseline that answers in shadow."""
        for _ in range(30):
            self.clients.send(self.clients.task(api=api) for api in [*APIS] * CLIENTS)
            shadows = (entry for entry in entries(self.store.location) if isinstance(entry, Shadow))
            if any(step.agent == providers.BASELINE for shadow in shadows for step in shadow.steps):
                return

    def overspend_a_run(self):
        """Sub-agents call at once, on every worker, until the run's limit stops them. Gives its name."""
        task = self.clients.task(model="steady", named=True)
        with ThreadPoolExecutor(CLIENTS) as pool:
            calls = [task._replace(text=f"{task.name} {number}") for number in range(3 * CLIENTS)]
            endings = set(pool.map(lambda call: self.clients.request(call)[0], calls))
        assert endings == {"ok", "max_run_cost_exceeded"}
        return task.name

    def faults_met(self):
        """Those that a provider was asked for, and that the log shows as what they were."""
        streamed = {request.prompt: bool(request.body.get("stream")) for request in self.fake.requests}
        return {
            (step.agent, fault, streamed.get(episode.text))
            for episode in entries(self.store.location, "episode")
            for step in episode.steps
            if (fault := providers.told_in(episode.text or "").get(step.agent)) in providers.FAULTS
            and step.failure == providers.FAULTS[fault][1]
        }

    def survive(self, failure):
        """Replies that are paid for arrive while the store fails. Nothing at all may be lost."""
        with self.clients.in_the_background(), self._calls_in_flight() as (_, finish), failure(self.gateway):
            assert finish() == ["ok"] * CAUGHT
            self._meet_refusals()
        self.await_the_log()

    def await_the_log(self):
        eventually(lambda: self.gateway.send("/health").json["budget"]["reserved"] == 0)

    def await_quiet(self):
        """Shadow calls go on after the last reply, and a dead worker's reservations hide when they end."""

        def is_quiet():
            before = len(entries(self.store.location)), len(self.fake.requests)
            time.sleep(0.5)
            return not self.fake.in_flight and before == (len(entries(self.store.location)), len(self.fake.requests))

        eventually(is_quiet)

    def survive_in_shadow(self):
        """A shadow reply that is paid for arrives while the store fails. Gives its task's name."""
        call = self._shadow_call()
        with self.store.outage(self.gateway):
            self.fake.release()
            self.fake.wait_for(lambda: not self.fake.in_flight)
            with self.clients.in_the_background():
                self._meet("store_unavailable", CLIENTS)
        self.await_the_log()
        return providers.name_in(call.prompt)

    def kill_in_shadow(self):
        """The reply is served and logged, and the worker dies while it asks the others."""
        with self._losing():
            self.gateway.kill(self._holder(self._shadow_call()))
        self.fake.release()

    def kill_in_flight(self):
        with self._losing(), self.clients.in_the_background(), self._calls_in_flight() as (calls, finish):
            self.gateway.kill(self._holder(calls[0]))
            assert "dropped" in finish()

    def kill_in_an_outage(self):
        """The worker dies with an episode in memory, whose reply the client has."""
        with self._losing(), self.clients.in_the_background(), self._calls_in_flight() as (calls, finish):
            worker = self._holder(calls[0])
            with self.store.outage(self.gateway):
                assert finish() == ["ok"] * CAUGHT
                self._meet_refusals()
                self.gateway.kill(worker)

    def reach_the_cap(self, lengths=(200 * MAX_TOKENS, 20 * MAX_TOKENS)):
        """With long replies, asked for all at once, and then with shorter ones for what is left."""
        for max_tokens in lengths:
            endings = []
            while "daily_cap_exceeded" not in endings:
                endings = self.clients.send(
                    self.clients.random_task(runs=0, max_tokens=max_tokens) for _ in range(CLIENTS)
                )
                assert set(endings) != {"max_run_cost_exceeded"}, "such calls would never reach the cap"

    def settle_scores(self):
        """Send what is owed until only the scores of lost episodes are left."""
        for _ in range(2 * len(self.clients.owed)):
            self.clients.rate(1)

    def end_the_runs(self):
        """A scored run is learned once others have begun. That takes many if a call was logged after its score."""
        self.settle_scores()
        tasks = [self.clients.task(model="steady", named=True, max_tokens=16) for _ in range(MAX_OVERLAP + 1)]
        with ThreadPoolExecutor(CLIENTS) as pool:
            assert {ending for ending, _ in pool.map(self.clients.request, tasks)} == {"ok"}

    def _run(self, api, model, named, last=""):
        task = self.clients.task("look", model=model, api=api, named=named, stream=named)
        return task._replace(results=(f"{task.name} look", f"{task.name} {last}"))

    def _shadow_call(self):
        """One that waits at the provider. Not every task is shadowed, so it may take several."""
        self.fake.hold_again()
        first = len(self.fake.requests)

        def held():
            assert self.clients.ask(self.clients.task("patient=wait")) == "ok"
            time.sleep(0.2)
            return [each for each in self.fake.requests[first:] if each.model == "patient" and "=wait" in each.prompt]

        return eventually(held)[0]

    @contextmanager
    def _calls_in_flight(self):
        self.fake.hold_again()
        kinds = zip(range(CAUGHT), itertools.cycle(APIS), itertools.cycle((False, True)))
        tasks = [self.clients.task("steady=wait", model="steady", api=api, stream=stream) for _, api, stream in kinds]
        texts = {task.text for task in tasks}

        def calls():
            return [request for request in self.fake.requests if request.prompt in texts]

        def finish():
            self.fake.release()
            return [each.result() for each in asked]

        with ThreadPoolExecutor(CAUGHT) as pool:
            asked = [pool.submit(self.clients.ask, task) for task in tasks]
            try:
                eventually(lambda: len(calls()) == CAUGHT)
                self._meet("ok", 2 * CLIENTS)
                yield calls(), finish
            finally:
                self.fake.release()

    @contextmanager
    def _losing(self):
        first = len(self.fake.requests)
        yield
        self.may_be_lost |= {providers.name_in(request.prompt) for request in self.fake.requests[first:]}
        eventually(self.gateway.is_whole)

    def _holder(self, call):
        self.doomed.add((providers.name_in(call.prompt), call.model))
        return owner_of(call.port, self.gateway.workers())

    def _meet_refusals(self):
        for api in APIS:
            self._meet("store_unavailable", CLIENTS // len(APIS), sent=[api])
        self._meet("store_unavailable", CLIENTS, sent=["feedback"])

    def _meet(self, ending, times, **which):
        wanted = self.clients.count(ending, **which) + times
        eventually(lambda: self.clients.count(ending, **which) >= wanted)

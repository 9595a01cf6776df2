"""Two agents that count their calls, a supervisor that wastes one of them, and tasks for them all."""

import json
import threading

from whonext import Agent, Reply
from whonext.experiments import Decision, Experiment

QUICK = {"width": 8, "heads": 2, "window": 3, "epochs": 12, "learning_rate": 0.02}
COSTS = {"cheap": 0.001, "dear": 0.01}


def tasks(count):
    return [{"text": f"Repeat {number}", "task_type": "echo", "expected": number} for number in range(count)]


def both(task):
    asked = len(task.history)
    return Decision([*COSTS, None][asked], cost=0.0005)


def trace(number, *agents, **fields):
    steps = [{"agent": agent, "text": str(number), "cost": COSTS.get(agent, 0)} for agent in agents or COSTS]
    return {"task": f"Repeat {number}", "type": "echo", "expected": number, "steps": steps, **fields}


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class Office:
    def __init__(self, folder):
        self.folder, self.calls, self.notes, self.before_call = folder, [], [], lambda: None
        self._lock = threading.Lock()

    @property
    def spent(self):
        return sum(COSTS[name] for name, _ in self.calls)

    def agents(self, **settings):
        def agent(name):
            def call(task):
                with self._lock:
                    self.before_call()
                    self.calls.append((name, task.text))
                return Reply(task.text.split()[-1], cost=COSTS[name])

            return Agent(name, call=call, **{"max_cost": COSTS[name], "timeout": None, **settings})

        return [agent(name) for name in COSTS]

    def experiment(self, count=60, **settings):
        given = {"supervisor": both, "agents": self.agents(), "tasks": tasks(count), "on_note": self.notes.append}
        return Experiment(self.folder, **{**given, "concurrency": 1, **settings})

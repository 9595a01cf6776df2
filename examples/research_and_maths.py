"""Replace a supervisor of two agents: one searches a small local corpus, and one has a calculator.

    python examples/research_and_maths.py [FOLDER]

It needs the `train` extra and no key. The tools really run. The agents are plain functions around them, and the costs
are stated, not billed. To use models, give each a `model` and its tool: Agent(…, tools=[search], side_effects=False).

The supervisor is a rule that stands for a model paid at every step. The tasks have no type, so the learned policy must
tell maths, research and mixed ones apart by their text.
"""

import ast
import operator
import random
import re
import sys
from pathlib import Path

from whonext import Agent, Reply
from whonext.experiments import Decision, Experiment

FACTS = {
    "the atomic number of carbon": 6,
    "the atomic number of iron": 26,
    "the atomic number of silver": 47,
    "the atomic number of gold": 79,
    "the atomic number of uranium": 92,
    "the number of keys on a piano": 88,
    "the number of squares on a chessboard": 64,
    "the number of bones in an adult human": 206,
    "the number of days in a leap year": 366,
    "the number of faces of an icosahedron": 20,
    "the height of Everest in metres": 8849,
    "the number of feet in a mile": 5280,
}
CORPUS = [f"{subject.capitalize()} is {value}." for subject, value in FACTS.items()]
OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
SIGNS = {"plus": "+", "minus": "-", "times": "*"}
CALL_COST = 0.002  # dollars, for an agent or the supervisor


def search(query: str) -> str:
    """Find the sentence in the corpus that shares the most words with the query."""
    wanted = set(re.findall("[a-z]+", query.lower()))
    return max(CORPUS, key=lambda sentence: len(wanted & set(re.findall("[a-z]+", sentence.lower()))))


def calculate(expression: str) -> float:
    """Work out arithmetic with numbers, brackets and + - * /. Nothing else is evaluated."""

    def value(node):
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
                return OPERATORS[type(sign)](value(left), value(right))
        raise ValueError("only numbers, brackets and + - * / are allowed")

    if len(expression) > 200:
        raise ValueError("an expression has at most 200 characters")
    return value(ast.parse(expression.strip(), mode="eval").body)


def researcher(task):
    return Reply(search(task.text), cost=CALL_COST)


def mathematician(task):
    """Reads the sum in the task. Where a quantity is named and not given, it takes the one that research found."""
    terms = [SIGNS.get(word, word) for word in re.findall(r"\d+|plus|minus|times", task.text)]
    found = [number for step in task.history for number in re.findall(r"\d+", step.text)]
    if not terms or not terms[0].isdigit():
        terms = found[-1:] + terms
    solvable = terms and terms[0].isdigit()
    return Reply(f"It is {calculate(' '.join(terms))}." if solvable else "I lack a number for that.", cost=CALL_COST)


def supervisor(task):
    order = ["researcher"] * (" the " in task.text) + ["mathematician"] * any(word in task.text for word in SIGNS)
    return Decision([*order, None][len(task.history)], cost=CALL_COST / 2)


def make_tasks(count, rng):
    for _ in range(count):
        subject, word = rng.choice(list(FACTS)), rng.choice(list(SIGNS))
        first, second = rng.randrange(2, 999), rng.randrange(2, 99)
        opening = rng.choice(["What is", "Tell me", "Give", "I need", "Find"])
        ending = rng.choice(["", " for a quiz", " for my notes", " right now", " for a lesson"])
        question, answer = rng.choice(
            [
                (f"{first} {word} {second}", calculate(f"{first} {SIGNS[word]} {second}")),
                (subject, FACTS[subject]),
                (f"{subject} {word} {second}", calculate(f"{FACTS[subject]} {SIGNS[word]} {second}")),
            ]
        )
        yield {"text": f"{opening} {question}{ending}.", "expected": answer}


def main(folder="research-and-maths", count=1000, episodes=500):
    tasks = list(make_tasks(count, random.Random(0)))
    priced = {"typical_cost": CALL_COST, "max_cost": CALL_COST, "timeout": None}
    agents = [
        Agent("researcher", call=researcher, instructions="Looks up facts.", **priced),
        Agent("mathematician", call=mathematician, instructions="Does arithmetic.", sees_history=True, **priced),
    ]
    # One task at a time, so that the run repeats. Threads would take the random draws in any order.
    experiment = Experiment(folder, supervisor=supervisor, agents=agents, tasks=tasks, answer_value=0.02, concurrency=1)
    report = experiment.run(improve={"episodes": episodes, "limit": 10.0})
    for name in ("supervisor", "learned"):
        side = report[name]
        print(f"{name:11} {side['score']:4.0%} right, {side['calls']:.2f} agent calls and ${side['cost']:.4f} a task")
    print(f"{report['verdict']['why']}\nThe report is {Path(folder, 'report.html')}.")
    return report


if __name__ == "__main__":
    main(*sys.argv[1:2])

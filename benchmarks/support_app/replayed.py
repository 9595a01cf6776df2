"""The three prompts whose replies and scores are recorded. Their instructions and token counts are made up."""

import random

from benchmarks.rating import ScoredReply
from benchmarks.support_app.jobs import PRICES, Job, chat
from benchmarks.support_app.simulated import prose

# In the order of PRICES. The translations' baseline is GPT-4.
MATH_MODELS = ("gpt-4o-2024-08-06", "Meta-Llama-3.1-70B-Instruct", "gpt-4o-mini-2024-07-18")
HEBREW_SYSTEMS = ("he-en/ONLINE-A", "he-en/NLLB_Greedy")
CHINESE_SYSTEMS = ("zh-en/IOL_Research", "zh-en/ANVITA")

MATH = "Solve the problem, showing your steps. Make your last line 'Answer:' followed by the number."
HEBREW = "Our staff read only English. Translate this customer's message from Hebrew, and write nothing else."
CHINESE = "Here is part of a supplier's catalogue, in Chinese. Give an exact English version, with no remarks."


def math_jobs(outcomes):
    """Only the answers were recorded, so each follows working that is made up. The judge gives no verdict."""
    columns = dict(zip(PRICES, map(outcomes.agents.index, MATH_MODELS), strict=True))

    def reply(row, column):
        working, answer = prose(random.Random(f"{row}/{column}"), 30), outcomes.replies[row][column].answer
        return ScoredReply(f"{working}\nAnswer: {answer or 'unknown'}", outcomes.score.item(row, column), None)

    return [
        Job("math", chat(MATH, prompt), {model: reply(row, column) for model, column in columns.items()}, 1100)
        for row, prompt in enumerate(outcomes.prompts)
        if outcomes.task_types[row] == "gsm"
    ]


def hebrew_jobs(translations):
    return [
        Job("hebrew", chat(HEBREW, source), replies, 1200)
        for source, replies in _translated(translations, HEBREW_SYSTEMS).items()
    ]


def chinese_jobs(translations):
    """It has no system prompt."""
    return [
        Job("chinese", chat(None, f"{CHINESE}\n\n{source}"), replies, 850)
        for source, replies in _translated(translations, CHINESE_SYSTEMS).items()
    ]


def _translated(translations, systems):
    """Each model's reply, by source text, so that a text which recurs is one job."""
    medium, small = (translations.candidates[name].pairs for name in systems)
    smallest = {pair.id: pair.candidate for pair in small}
    return {
        pair.text.partition("\n\n")[2]: dict(
            zip(PRICES, (pair.baseline, pair.candidate, smallest[pair.id]), strict=True)
        )
        for pair in medium
    }

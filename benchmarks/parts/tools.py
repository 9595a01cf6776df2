"""Ranking tools online from a cold start, beside two fixed searches; the tokens that it saves, and its speed."""

import json
import math
import re
import tempfile
import time
from collections import Counter
from functools import cache
from importlib.metadata import distribution
from itertools import cycle, islice
from statistics import fmean, median

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from tokenizers import Tokenizer

from benchmarks.bench import Section
from benchmarks.page import table
from benchmarks.tool_sets import ToolSet
from whonext import ToolRanker
from whonext.embeddings.minilm import sentence_vector, vector_of

SHOWN = 5
FIRST = 1000
MANY_TOOLS = 1000


def measure(bench):
    toole = ToolSet(bench, "toole")
    tasks = toole.tasks[:100] if bench.quick else toole.tasks
    orders = [np.random.default_rng(seed).permutation(len(tasks)) for seed in bench.seeds]
    with ToolRanker(toole.tools, store=":memory:", learn=False) as untaught:
        cosine = [untaught.rank(task["query"], k=SHOWN).tools for task in tasks]
    search = _bm25(toole.tools)
    keywords = [search(task["query"]) for task in tasks]
    shown = {
        "**whonext**": [_online(toole.tools, tasks, order) for order in orders],
        "whonext, `explore=False`": [_online(toole.tools, tasks, order, explore=False) for order in orders],
        "MiniLM cosine over descriptions": [[cosine[index] for index in order] for order in orders],
        "BM25 over descriptions": [[keywords[index] for index in order] for order in orders],
    }
    rows = [[name, *_figures(tasks, orders, lists)] for name, lists in shown.items()]
    method = (
        f"{len(orders)} passes over toole's {len(tasks):,} queries and {len(toole.tools)} tools. Figures are how "
        f"often the right tool was among the {SHOWN} shown.\nOnly then is the ranker told which it was."
    )
    headings = ["", f"First {FIRST:,}", "Last fifth", "Tools never found"]
    blocks = [method, table(headings, rows), _tokens(toole.tools, shown["**whonext**"][0]), _speed(toole, bench)]
    return Section("Ranking tools", "recorded", [*blocks, f"Data: {toole.credit}"])


def _online(tools, tasks, order, **settings):
    lists = []
    with ToolRanker(tools, store=":memory:", **settings) as ranker:
        for task in (tasks[index] for index in order):
            ranking, right = ranker.rank(task["query"], k=SHOWN), task["chain"][0]
            ranker.feedback(ranking.id, used=right if right in ranking.tools else None)
            lists.append(ranking.tools)
    return lists


def _figures(tasks, orders, passes):
    figures = []
    for order, lists in zip(orders, passes, strict=True):
        wanted = [tasks[index]["chain"][0] for index in order]
        hits = [right in shown for right, shown in zip(wanted, lists, strict=True)]
        never = set(wanted) - {right for right, hit in zip(wanted, hits, strict=True) if hit}
        figures.append((fmean(hits[:FIRST]), fmean(hits[-len(hits) // 5 :]), len(never)))
    first, last, never = np.mean(figures, axis=0)
    return f"{first:.1%}", f"{last:.1%}", f"{never:.1f}"


def _bm25(tools, saturation=1.5, length_weight=0.75):
    """Okapi BM25, without stop words."""

    def words(text):
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
        return [word for word in re.findall(r"[a-z0-9]+", spaced) if word not in ENGLISH_STOP_WORDS]

    documents = [Counter(words(f"{tool['name']} {tool['description']}")) for tool in tools]
    lengths = np.array([document.total() for document in documents])
    damping = saturation * (1 - length_weight + length_weight * lengths / lengths.mean())

    @cache
    def weights(word):
        counts = np.array([document[word] for document in documents])
        holding = np.count_nonzero(counts)
        rarity = math.log(1 + (len(tools) - holding + 0.5) / (holding + 0.5))
        return rarity * counts * (saturation + 1) / (counts + damping)

    def search(query):
        scores = sum(map(weights, words(query)), np.zeros(len(tools)))
        return [tools[index]["name"] for index in np.argsort(-scores, kind="stable")[:SHOWN]]

    return search


def _tokens(tools, lists):
    file = distribution("wordllama").locate_file("wordllama/tokenizers/l2_supercat_tokenizer_config.json")
    tokenizer = Tokenizer.from_file(str(file))
    sizes = {tool["name"]: len(tokenizer.encode(json.dumps(tool), add_special_tokens=False).ids) for tool in tools}
    whole, few = sum(sizes.values()), fmean(sum(sizes[name] for name in shown) for shown in lists)
    return (
        f"All the tools' definitions take {whole:,} prompt tokens, and those shown take {few:,.0f}: "
        f"**{1 - few / whole:.1%} fewer**. That is their JSON,\nby Llama 2's tokenizer. These tools have no "
        "parameters, and the MCP proxy's own definitions are not counted."
    )


def _speed(toole, bench):
    count, calls = (50, 20) if bench.quick else (MANY_TOOLS, 300)
    copies = enumerate(islice(cycle(toole.tools), count))
    tools = [{"name": f"{tool['name']}_{number}", "description": tool["description"]} for number, tool in copies]
    times = {"embed": [], "rank": []}
    with tempfile.TemporaryDirectory() as folder, ToolRanker(tools, store=f"{folder}/whonext.db") as ranker:
        last = []
        for task in toole.tasks[:calls]:
            vector_of.cache_clear()
            started = time.perf_counter()
            sentence_vector(task["query"])
            times["embed"].append(time.perf_counter() - started)
            vector_of.cache_clear()
            started = time.perf_counter()
            ranking = ranker.rank(task["query"], history=last)
            times["rank"].append(time.perf_counter() - started)
            last = [name for name in ranking.tools if name.startswith(task["chain"][0])][:1]
            ranker.feedback(ranking.id, used=last[0] if last else None)
    return (
        f"Ranking {count:,} tools, with embedding and logging, takes "
        f"**{median(times['rank']) / median(times['embed']):.2f} times** as long as MiniLM's\nembedding alone: "
        f"medians of {len(times['rank'])} queries, taken by turns."
    )

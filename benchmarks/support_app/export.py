"""The app's traffic as Langfuse exports its table of observations. The baseline serves all of it, over 30 days."""

import csv
import json
import random
from datetime import UTC, datetime, timedelta

from benchmarks.support_app.jobs import BASELINE, PRICES
from benchmarks.support_app.provider import OUTPUT_TOKENS

START, PERIOD = datetime(2026, 6, 1, tzinfo=UTC), timedelta(days=30)
ROUND = timedelta(seconds=2)  # from one call of a loop to the next


def write_langfuse_export(jobs, path, seed=0, order=None):
    """CSV if `path` ends in .csv, and otherwise JSONL. Rows are the newest first, or sorted by the key `order`."""
    rng = random.Random(seed)
    rows = [row for job in jobs for row in _observations(job, START + rng.random() * PERIOD, rng)]
    rows.sort(key=order or (lambda row: row["startTime"]), reverse=order is None)
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.writer(file, quoting=csv.QUOTE_ALL)
            writer.writerow(rows[0])
            writer.writerows(map(_cell, row.values()) for row in rows)
        else:
            file.writelines(f"{_json(row)}\n" for row in rows)
    return path


def _observations(job, time, rng):
    """With the input, output and metadata that Langfuse's wrapper of the OpenAI SDK records."""
    messages, trace = job.request["messages"], _id(rng)
    usage = {"input": job.tokens - OUTPUT_TOKENS, "output": OUTPUT_TOKENS, "total": job.tokens}
    costs = {part: tokens * PRICES[BASELINE] / 1e6 for part, tokens in usage.items()}
    for tool in (*job.tools, None):
        reply = {"role": "assistant", "content": None if tool else job.replies[BASELINE].text}
        if tool:
            function = {"name": tool, "arguments": "{}"}
            reply["tool_calls"] = [{"id": f"call_{_id(rng)}", "type": "function", "function": function}]
        yield {
            "id": _id(rng),
            "traceId": trace,
            "type": "GENERATION",
            "name": "OpenAI-generation",
            "startTime": _moment(time),
            "endTime": _moment(time + ROUND / 2),
            "level": "DEFAULT",
            "model": BASELINE,
            "modelParameters": {},
            "input": {"tools": job.request["tools"], "messages": messages} if job.tools else messages,
            "output": reply["content"] if job.request.get("stream") else reply,
            "metadata": {key: job.request[key] for key in job.request.keys() & {"response_format"}},
            "usageDetails": usage,
            "costDetails": costs,
            "totalCost": costs["total"],
        }
        if tool:
            result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": f"{tool} succeeded."}
            messages, time = [*messages, reply, result], time + ROUND


def _id(rng):
    return f"{rng.getrandbits(96):024x}"


def _moment(time):
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _cell(value):
    return value if isinstance(value, str) else _json(value)


def _json(value):
    return json.dumps(value, ensure_ascii=False)

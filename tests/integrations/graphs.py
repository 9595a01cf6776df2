"""Real LangChain agents on the loopback provider, and a checkpointer that another process can pick up."""

import pickle
from pathlib import Path

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from tests.fakes.provider import Turn
from whonext.policies import Fixed

PRICE = {"input": 1e6, "output": 2e6}  # a dollar a token in, and two out
PRICED = {"price": PRICE}
THREAD = {"configurable": {"thread_id": "1"}}
ASK = {"messages": [("user", "What is 6 × 7?")], "task_type": "math"}


class InOrder(Fixed):
    """Asks everyone on offer, and returns the last reply."""

    def distribution(self, situation):
        return {situation.offered[0]: 1.0}

    def best_reply(self, situation):
        return max(index for index, step in enumerate(situation.steps) if step.failure is None)


def chat(url, model="small", **settings):
    return ChatOpenAI(model=model, base_url=url, api_key="not-a-real-key", max_retries=0, **settings)


def agent(url, name, *tools):
    return create_agent(chat(url, name), list(tools), name=name)


def look_up() -> str:
    """Look it up."""
    return "Found."


def pay() -> str:
    """Pay, if a person agrees."""
    return f"{interrupt('Pay?')} {interrupt('Sure?')}"


def use_each_tool_once(request):
    if request.body.get("tools") and request.body["messages"][-1]["role"] != "tool":
        return Turn("", tool_calls=[(request.body["tools"][0]["function"]["name"], {})])
    return f"{request.model} is done"


def billed(fake):
    return fake.input_tokens + 2 * fake.output_tokens


def save(saver, file):
    threads = {
        thread: {space: dict(saved) for space, saved in spaces.items()} for thread, spaces in saver.storage.items()
    }
    Path(file).write_bytes(pickle.dumps((threads, dict(saver.writes), dict(saver.blobs))))


def load(file):
    saver = InMemorySaver()
    threads, writes, blobs = pickle.loads(Path(file).read_bytes())
    for thread, spaces in threads.items():
        saver.storage[thread].update(spaces)
    saver.writes.update(writes)
    saver.blobs.update(blobs)
    return saver

import asyncio

import pytest

from tests.integrations.graphs import use_each_tool_once


@pytest.fixture
def url(fake):
    fake.respond = use_each_tool_once
    return fake.openai_url


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    """One event loop for the whole test, since LangChain keeps its connections."""
    with asyncio.Runner() as runner:
        if request.param == "sync":
            yield lambda graph, *arguments: graph.invoke(*arguments)
        else:
            yield lambda graph, *arguments: runner.run(graph.ainvoke(*arguments))

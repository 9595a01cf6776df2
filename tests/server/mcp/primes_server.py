"""A server whose result is a list, which only protocol 2026-07-28 allows."""

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server


async def tools(context, params):
    primes = types.Tool(name="primes", input_schema={"type": "object"}, output_schema={"type": "array"})
    return types.ListToolsResult(tools=[primes])


async def call(context, params):
    return types.CallToolResult(content=[], structured_content=[2, 3], _meta={"example/trace": "t1"})


async def main():
    server = Server("primes", on_list_tools=tools, on_call_tool=call)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


anyio.run(main)

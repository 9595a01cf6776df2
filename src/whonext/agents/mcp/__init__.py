"""The client side of MCP: the user's servers, as one set of tools. The SDK is loaded when servers are first used."""

from whonext.agents.mcp.errors import ServerDown, ServerTimeout, UnknownTool
from whonext.agents.mcp.servers import Servers
from whonext.agents.mcp.specs import ServerSpec, read_servers

__all__ = ["ServerDown", "ServerSpec", "ServerTimeout", "Servers", "UnknownTool", "read_servers"]

"""An MCP server in front of the user's own, which learns which of their tools to show. Start at `proxy.py`."""

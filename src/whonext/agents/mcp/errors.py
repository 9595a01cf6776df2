"""Why a call to a server's tool had no answer. An error that the server itself gave is the SDK's `MCPError`."""

from whonext.core.errors import InputError, WhonextError


class ServerDown(WhonextError):
    """The server was down, or was lost during the call. In the second case the tool may have run."""


class ServerTimeout(ServerDown):
    """The call passed its server's time limit, and was cancelled. The tool may have run."""


class UnknownTool(InputError, LookupError):
    """No server has a tool of this name."""

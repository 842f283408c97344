from importlib.util import find_spec

import click

from otel_agent_replay.cli.options import context_option
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.service.context import Caller, Context


@click.command("mcp")
@click.option("--yes", is_flag=True, help="Let the assistant replay received runs, which starts their commands.")
@context_option(Caller("mcp"))
def command(yes: bool, context: Context) -> None:
    """Serve the store to a coding assistant, by the Model Context Protocol on stdio."""
    if not (find_spec("mcp") and find_spec("mcp.server.mcpserver")):
        raise OtrError("This needs version 2 of the MCP SDK. Install it with `pip install 'otel-agent-replay[mcp]'`.")
    from otel_agent_replay.cli import mcp_server

    mcp_server.serve(context, yes=yes)

"""`mellow mcp-proxy`: records the calls between an MCP client and a stdio server."""

from typing import Annotated

import typer

from mellow.cli.output import print_stderr


def mcp_proxy(
    command: Annotated[
        list[str], typer.Argument(metavar="CMD", help="The server's command line, after `--`.")
    ],
) -> None:
    """Record the calls between an MCP client and a stdio server."""
    from mellow.ingest.mcp_proxy.proxy import run_proxy
    from mellow.store.locks import defer_ctrl_z

    defer_ctrl_z()
    raise typer.Exit(run_proxy(command, lambda problem: print_stderr(f"mellow: {problem}")))

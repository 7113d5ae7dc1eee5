"""Runs a stdio MCP server for the client on standard input and output, and records their calls."""

import signal
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING

from mellow.base.units import now
from mellow.ingest.mcp_proxy.relay import ConnectionEnd, Line, LineSplitter, StdioRelay

if TYPE_CHECKING:
    from mellow.capture.capture import Capture
    from mellow.ingest.background import Background


def run_proxy(command: Sequence[str], on_problem: Callable[[str], None]) -> int:
    """Run the server until it exits, and return its exit status as a shell would give it."""
    started_us = now()
    try:
        relay = StdioRelay(command)
    except OSError as error:
        reason = f"Cannot start {command[0]}: {error.strerror}. Check its path, or install it."
        on_problem(reason)
        log = _start_log(command, started_us, on_problem)
        log.put(ConnectionEnd("server", is_clean=False, reason=reason, seen_us=now()))
        log.close()
        return 127 if isinstance(error, FileNotFoundError) else 126
    log = _start_log(command, started_us, on_problem)
    client_lines = LineSplitter("client", log.put)
    server_lines = LineSplitter("server", log.put)
    status = relay.run(client_lines.feed, server_lines.feed)
    is_clean = status == 0 or -status in relay.signals_sent
    log.put(ConnectionEnd(relay.ended_by, is_clean, _describe_exit(status), now()))
    log.close()
    if status < 0:
        return 128 - status  # 128 plus the signal's number.
    return status


def _start_log(
    command: Sequence[str], started_us: int, on_problem: Callable[[str], None]
) -> "Background[Line | ConnectionEnd]":
    # Imported late: clients time out, so the server starts first.
    from mellow.ingest.background import Background

    async def record(capture: "Capture", items: AsyncIterator[Line | ConnectionEnd]) -> None:
        from mellow.ingest.mcp_proxy.recording import record_connection

        await record_connection(capture, command, started_us, items)

    log = Background(record, on_problem)
    log.start()
    return log


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"The server exited with status {status}."
    return f"The server was ended by signal {-status} ({signal.strsignal(-status)})."

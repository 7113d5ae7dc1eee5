"""Runs a stdio MCP server for the client on standard input and output, and records their calls."""

import signal
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING

from mellow.base.units import now
from mellow.ingest.mcp_proxy.relay import Ending, Line, Lines, StdioRelay

if TYPE_CHECKING:
    from mellow.capture.capture import Capture
    from mellow.ingest.background import Background


def run_proxy(command: Sequence[str], complain: Callable[[str], None]) -> int:
    """Returns the exit status, as a shell would give it."""
    started_us = now()
    try:
        relay = StdioRelay(command)
    except OSError as error:
        reason = f"Cannot start {command[0]}: {error.strerror}. Check its path, or install it."
        complain(reason)
        log = _start_log(command, started_us, complain)
        log.put(Ending("server", False, reason, now()))
        log.close()
        return 127 if isinstance(error, FileNotFoundError) else 126
    log = _start_log(command, started_us, complain)
    status = relay.run(Lines("client", log.put).feed, Lines("server", log.put).feed)
    is_clean = status == 0 or -status in relay.signals_sent
    log.put(Ending(relay.ended_by, is_clean, _told(status), now()))
    log.close()
    return status if status >= 0 else 128 - status


def _start_log(
    command: Sequence[str], started_us: int, complain: Callable[[str], None]
) -> "Background[Line | Ending]":
    # Imported late: clients time out, so the server starts first.
    from mellow.ingest.background import Background

    async def record(capture: "Capture", seen: AsyncIterator[Line | Ending]) -> None:
        from mellow.ingest.mcp_proxy.recording import record_connection

        await record_connection(capture, command, started_us, seen)

    log = Background(record, complain)
    log.start()
    return log


def _told(status: int) -> str:
    if status >= 0:
        return f"The server exited with status {status}."
    return f"The server was ended by signal {-status} ({signal.strsignal(-status)})."

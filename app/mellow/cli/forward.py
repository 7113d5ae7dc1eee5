"""`mellow forward`: sends the waiting records to the OTLP collector."""

from typing import TYPE_CHECKING

import typer

from mellow.base.errors import MellowError, UsageError
from mellow.base.text import plural
from mellow.cli.output import JsonFlag, print_json, print_lines, print_stderr
from mellow.cli.running import run

if TYPE_CHECKING:
    from mellow.base.jsontext import Json
    from mellow.core import Core


def forward(as_json: JsonFlag = False) -> None:
    """Send waiting records to the collector, now.

    The collector is `[forward]` in config.toml. Exits with 1 if they could not be sent.
    """
    report = run(_forward())
    if as_json:
        print_json(report)
    else:
        print_lines([(line, "plain")] for line in _lines(report))
    if report["problem"]:
        raise MellowError(report["problem"])
    if report["warnings"]:
        raise typer.Exit(1)


async def _forward() -> "Json":
    from mellow.base.home import Home
    from mellow.core import open_core

    async with open_core(Home.find()) as core:
        settings = core.settings.current().forward
        if settings is None:
            raise UsageError(
                f"Forwarding is off. To turn it on, add to {core.settings.path}:\n"
                '[forward]\nendpoint = "http://127.0.0.1:4318"'
            )
        warnings: list[str] = []
        before = await _backlog(core)
        problem = None
        forwarder = await core.forwarding.forwarder()
        forwarder.warn = warnings.append
        try:
            await forwarder.send()
        except MellowError as error:
            problem = str(error)
        for warning in warnings:
            print_stderr(warning)
        after = await _backlog(core)
        sent = after["total"]["sent"] - before["total"]["sent"]
        outcome = {"problem": problem, "warnings": warnings}
        return {"endpoint": settings.endpoint, "sent": sent, **after, **outcome}


async def _backlog(core: "Core") -> "Json":
    """How far forwarding is behind the log, and its totals so far."""
    from mellow.base.units import SECOND, now
    from mellow.formats.otlp.forwarding.cursor import Cursor, cursor_file
    from mellow.store.filters import EVERYTHING

    cursor = Cursor.read(cursor_file(core.home))
    done = max(cursor.seq, await core.log.anchor_seq())
    oldest = await core.log.appended(EVERYTHING, after=done, up_to=done + 1)
    behind_seconds: float = 0
    if oldest:
        behind_seconds = (now() - (oldest[0].recorded_us or 0)) / SECOND
    return {
        "waiting": await core.log.head_seq() - done,
        "behind_seconds": behind_seconds,
        "total": {"sent": cursor.sent, "rejected": cursor.rejected, "pruned": cursor.pruned},
    }


def _lines(report: "Json") -> list[str]:
    from mellow.base.units import SECOND, format_duration

    total = report["total"]
    backlog = "Nothing waits."
    if report["waiting"]:
        age = format_duration(round(report["behind_seconds"] * SECOND))
        backlog = f"Behind by {plural(report['waiting'], 'record')} and {age}."
    return [
        f"Sent {plural(report['sent'], 'record')} to {report['endpoint']}. {backlog}",
        f"Since forwarding began: {total['sent']:,} sent, {total['rejected']:,} rejected, "
        f"{total['pruned']:,} pruned before they were sent.",
    ]

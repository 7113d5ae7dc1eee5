"""What `mellow replay` and `mellow send` share: their options, questions and results."""

import getpass
import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.errors import MellowError, UsageError
from mellow.base.text import visible, well_formed
from mellow.base.units import SECOND, parse_duration
from mellow.cli.output import print_json, print_lines, tell, tell_lines, write
from mellow.cli.running import interruptible, recording, run

if TYPE_CHECKING:
    from mellow.base.records import Entry
    from mellow.capture.http.sender import SendOptions
    from mellow.core import Core
    from mellow.replay.pingmate.draft import Draft
    from mellow.replay.pingmate.replay import Ready, Replayer

TimeoutOption = Annotated[
    str | None,
    typer.Option(metavar="SECONDS", help="How long the server may stay silent: 30, or 500ms."),
]
LocationFlag = Annotated[
    bool | None, typer.Option("--location/--no-location", "-L", help="Follow redirects.")
]
InsecureFlag = Annotated[
    bool, typer.Option("--insecure", "-k", help="Do not check the server's certificate.")
]
RepeatOption = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="Send N times, and show the distinct answers."),
]


class TerminalAsker:
    async def secret(self, question: str) -> str:
        _require_terminal(
            f"{question} Give it with -H, --set or --url, or drop a header with -H 'Name:'. "
            "A secret of your own is also found in any environment variable."
        )
        tell(question)
        with interruptible():
            return getpass.getpass("Type it, or press Enter to send without it: ")

    async def confirm(self, question: str) -> None:
        confirm(question, "Replace it with -H, --set or --url, or answer on a terminal.")


def terminal_asker() -> TerminalAsker | None:
    """None if there is no terminal to ask on."""
    return TerminalAsker() if sys.stdin and sys.stdin.isatty() else None


def confirm(question: str, otherwise: str) -> None:
    _require_terminal(f"{question} {otherwise}")
    with interruptible():
        if not typer.confirm(visible(question), err=True):
            raise MellowError("Nothing was sent.")


def _require_terminal(otherwise: str) -> None:
    if terminal_asker() is None:
        raise UsageError(f"{otherwise} Nothing was sent.")


@dataclass(frozen=True, slots=True)
class SendFlags:
    timeout: str | None
    location: bool | None
    insecure: bool
    repeat: int | None
    as_json: bool
    environment: Mapping[str, str] = field(default_factory=dict)

    def send(self, load: Callable[["Core"], Awaitable["Draft"]]) -> None:
        """Exits with 1 unless every send went well."""
        from mellow.replay.pingmate.repeats import MOST_REPEATS

        if (self.repeat or 1) > MOST_REPEATS:
            raise UsageError(f"--repeat takes at most {MOST_REPEATS}.")

        async def send() -> bool:
            async with recording() as core:
                return await self.deliver(core, await load(core))

        if not run(send()):
            raise typer.Exit(1)

    async def deliver(self, core: "Core", draft: "Draft") -> bool:
        """Prints the result, and returns whether every send went well."""
        from mellow.replay.pingmate.replay import Replayer

        draft = replace(draft, options=self._over(draft.options))
        replayer = Replayer(core.sender, TerminalAsker(), core.log.find)
        ready = await replayer.prepare(draft, self.environment)
        return await (self._many if self.repeat else self._once)(core, replayer, ready)

    def _over(self, options: "SendOptions") -> "SendOptions":
        return replace(
            options,
            timeout=options.timeout if self.timeout is None else _seconds(self.timeout),
            follow_redirects=options.follow_redirects if self.location is None else self.location,
            check_certificate=options.check_certificate and not self.insecure,
        )

    async def _once(self, core: "Core", replayer: "Replayer", ready: "Ready") -> bool:
        from mellow.formats.record_json import entry_json
        from mellow.views import cells

        entry = replayer.as_received(await replayer.send(ready))
        with suppress(MellowError):  # The answer was paid for, whatever became of its record.
            await core.recorder.settled(entry.record)
            entry = entry._replace(record=await core.log.find(entry.record.id))
        if self.as_json:
            print_json(entry_json(entry))
        else:
            _print_response(entry)
        verdict = "".join(text for text, _ in cells.verdict(entry.record))
        tell(f"Recorded as {entry.record.reference}: {verdict}" if entry.record.seq else verdict)
        return not _stopped_short(entry, ready) and entry.record.outcome == "ok"

    async def _many(self, core: "Core", replayer: "Replayer", ready: "Ready") -> bool:
        from mellow.replay.pingmate.repeats import Samples, repeat
        from mellow.views.samples import samples_lines

        samples = Samples()
        try:
            async for entry in repeat(replayer, ready, self.repeat or 1):
                samples.add(replayer.as_received(entry))
        finally:
            # After Ctrl-C too: the answers so far were paid for.
            if self.as_json:
                print_json(samples.as_json())
            elif samples.count:
                print_lines(samples_lines(samples))
        return not _stopped_short(entry, ready) and samples.succeeded == samples.count


def _print_response(entry: "Entry") -> None:
    """A pipe gets a model's answer, or else the body, exactly. A terminal gets it formatted."""
    from mellow.views.detail import Detail, header_warnings

    detail = Detail(entry)
    response = entry.content.response
    message = detail.reply.message if detail.reply else None
    # A failure or a tool call has no text of its own, and is described.
    if os.isatty(1) or not response or entry.record.error or (message and message.tool_calls):
        print_lines(detail.result())
        return
    tell_lines(header_warnings(response))
    if message and message.text:
        write(well_formed(message.text).removesuffix("\n").encode() + b"\n")
    else:
        write(response.body)
    if response.gap:
        tell(f"This body is not whole: {response.gap}.")


def _stopped_short(entry: "Entry", ready: "Ready") -> bool:
    """Says so if a redirect was to be followed and was not."""
    from mellow.replay.pingmate.replay import NOT_FOLLOWED, is_redirect

    response = entry.content.response
    follows = ready.options.follow_redirects
    if not follows or not response or not is_redirect(entry.record.status, response.headers):
        return False
    tell(NOT_FOLLOWED)
    return True


def _seconds(typed: str) -> float:
    try:
        duration = parse_duration(f"{typed}s" if typed[-1:].isdigit() else typed)
    except ValueError:
        duration = 0
    if not duration:
        raise UsageError("--timeout takes a time above zero, such as 30 or 500ms.")
    return duration / SECOND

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
from mellow.cli.output import print_json, print_lines, print_lines_stderr, print_stderr, write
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
    """The `Asker` for commands: asks on the terminal for a secret, or for consent."""

    async def secret(self, question: str) -> str:
        _require_terminal(
            f"{question} Give it with -H, --set or --url, or drop a header with -H 'Name:'. "
            "A secret of your own is also found in any environment variable."
        )
        print_stderr(question)
        with interruptible():
            return getpass.getpass("Type it, or press Enter to send without it: ")

    async def confirm(self, question: str) -> None:
        confirm(question, "Replace it with -H, --set or --url, or answer on a terminal.")


def terminal_asker() -> TerminalAsker | None:
    """A `TerminalAsker`, or None if there is no terminal to ask on."""
    if sys.stdin and sys.stdin.isatty():
        return TerminalAsker()
    return None


def confirm(question: str, advice: str) -> None:
    """Asks yes or no, and raises on no. Without a terminal the error includes `advice`."""
    _require_terminal(f"{question} {advice}")
    with interruptible():
        if not typer.confirm(visible(question), err=True):
            raise MellowError("Nothing was sent.")


def _require_terminal(advice: str) -> None:
    if terminal_asker() is None:
        raise UsageError(f"{advice} Nothing was sent.")


@dataclass(frozen=True, slots=True)
class SendFlags:
    """The options of a command that sends a request, and the sending itself."""

    timeout: str | None = None
    location: bool | None = None
    insecure: bool = False
    repeat: int | None = None
    as_json: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)

    def send(self, load: Callable[["Core"], Awaitable["Draft"]]) -> None:
        """Opens a core and sends the draft from `load`. Exits with 1 if any send fails."""
        from mellow.replay.pingmate.repeats import MOST_REPEATS

        if (self.repeat or 1) > MOST_REPEATS:
            raise UsageError(f"--repeat takes at most {MOST_REPEATS}.")

        async def send() -> bool:
            async with recording() as core:
                return await self.deliver(core, await load(core))

        if not run(send()):
            raise typer.Exit(1)

    async def deliver(self, core: "Core", draft: "Draft") -> bool:
        """Sends the draft and prints the result. Returns whether every send succeeded."""
        from mellow.replay.pingmate.replay import Replayer

        draft = replace(draft, options=self._applied_to(draft.options))
        replayer = Replayer(core.sender, TerminalAsker(), core.log.find)
        ready = await replayer.prepare(draft, self.environment)
        if self.repeat:
            return await self._send_repeatedly(core, replayer, ready)
        return await self._send_once(core, replayer, ready)

    def _applied_to(self, options: "SendOptions") -> "SendOptions":
        if self.timeout is not None:
            options = replace(options, timeout=timeout_seconds(self.timeout))
        if self.location is not None:
            options = replace(options, follow_redirects=self.location)
        if self.insecure:
            options = replace(options, check_certificate=False)
        return options

    async def _send_once(self, core: "Core", replayer: "Replayer", ready: "Ready") -> bool:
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
        if entry.record.seq:
            print_stderr(f"Recorded as {entry.record.reference}: {verdict}")
        else:
            print_stderr(verdict)
        return not _warn_if_not_followed(entry, ready) and entry.record.outcome == "ok"

    async def _send_repeatedly(self, core: "Core", replayer: "Replayer", ready: "Ready") -> bool:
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
        return not _warn_if_not_followed(entry, ready) and samples.succeeded == samples.count


def _print_response(entry: "Entry") -> None:
    """Prints the response: formatted on a terminal, and exact for a pipe.

    A pipe gets a model's answer if there is one, and otherwise the body.
    """
    from mellow.views.detail import Detail, header_warnings

    detail = Detail(entry)
    response = entry.content.response
    message = detail.reply.message if detail.reply else None
    # A failure or a tool call has no text of its own, and is described.
    if os.isatty(1) or not response or entry.record.error or (message and message.tool_calls):
        print_lines(detail.result())
        return
    print_lines_stderr(header_warnings(response))
    if message and message.text:
        write(well_formed(message.text).removesuffix("\n").encode() + b"\n")
    else:
        write(response.body)
    if response.gap:
        print_stderr(f"This body is not whole: {response.gap}.")


def _warn_if_not_followed(entry: "Entry", ready: "Ready") -> bool:
    """Warns if a redirect should have been followed and was not. Returns whether it did."""
    from mellow.replay.pingmate.replay import NOT_FOLLOWED, is_redirect

    response = entry.content.response
    follows = ready.options.follow_redirects
    if not follows or not response or not is_redirect(entry.record.status, response.headers):
        return False
    print_stderr(NOT_FOLLOWED)
    return True


def timeout_seconds(typed: str) -> float:
    if typed[-1:].isdigit():
        typed += "s"
    try:
        duration = parse_duration(typed)
    except ValueError:
        duration = 0
    if not duration:
        raise UsageError("--timeout takes a time above zero, such as 30 or 500ms.")
    return duration / SECOND

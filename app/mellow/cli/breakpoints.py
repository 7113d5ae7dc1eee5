"""`mellow break`: holds matching calls, and handles each by its options or by asking."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.errors import UsageError
from mellow.cli.output import print_stderr
from mellow.cli.records import FilterWords, filter_text
from mellow.cli.replay import HeaderOption, SetOption, apply_edits
from mellow.cli.running import run

if TYPE_CHECKING:
    from mellow.capture.events import Breakpoint, Side
    from mellow.replay.breakpoints.session import Hold


@dataclass(frozen=True, slots=True)
class _Script:
    """What the options say to do with every held call. It is false if they say nothing."""

    failure: str | None
    answer: str | None
    calls: list[str]
    changes: list[str]
    headers: list[str]
    url: str | None

    def __bool__(self) -> bool:
        return self.answer is not None or any((self.failure, self.changes, self.headers, self.url))

    def apply(self, hold: "Hold") -> None:
        if self.failure:
            hold.fail(self.failure)
            return
        if self.answer is not None:
            hold.answer(self.answer, self.calls)
        hold.change(lambda draft: apply_edits(draft, self.changes, self.headers, self.url))
        hold.release()


def break_(
    words: FilterWords = None,
    responses: Annotated[
        bool, typer.Option("--responses", help="Hold responses, and not requests.")
    ] = False,
    fail: Annotated[
        str | None,
        typer.Option(metavar="STATUS|timeout", help="Fail each one, such as with 429."),
    ] = None,
    answer: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Answer each with this: a model's text, or a body."),
    ] = None,
    calls: Annotated[
        list[str] | None,
        typer.Option("--call", metavar="'TOOL JSON'", help="Answer each with this tool call."),
    ] = None,
    changes: SetOption = None,
    headers: HeaderOption = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Another URL on the same server.")
    ] = None,
    times: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="End after N rulings.")
    ] = None,
) -> None:
    """Hold what a filter matches, to edit, answer or fail it."""
    from mellow.capture.events import Breakpoint
    from mellow.cli.approval_prompt import has_terminal
    from mellow.replay.breakpoints.matching import checked
    from mellow.replay.breakpoints.session import checked_failure

    side: Side = "response" if responses else "request"
    breakpoint = checked(Breakpoint(side, filter_text(words)))
    if calls and answer is None:
        answer = ""
    script = _Script(
        failure=checked_failure(fail) if fail else None,
        answer=answer,
        calls=calls or [],
        changes=changes or [],
        headers=headers or [],
        url=url,
    )
    if fail and (answer is not None or changes or headers or url):
        raise UsageError("--fail goes with no other change.")
    if url and (responses or answer is not None):
        raise UsageError("--url changes a request that is sent. A response has none.")
    if not script and not has_terminal():
        raise UsageError("There is no terminal to ask on. Give --fail, --answer, --set or -H.")
    run(_handle_holds(breakpoint, script, times), until_signalled=True)


async def _handle_holds(breakpoint: "Breakpoint", script: _Script, times: int | None) -> None:
    import asyncio

    from mellow.base.home import Home
    from mellow.cli.hold_prompt import ask_about
    from mellow.core import open_core
    from mellow.replay.breakpoints.session import BreakpointSession

    async with open_core(Home.find(), watches=True) as core:
        session = BreakpointSession(core.bridge)
        session_task = asyncio.create_task(session.attend())
        try:
            session.add(breakpoint)
            print_stderr(f"Holding {breakpoint}. Ctrl-C ends it.")
            handled = 0
            while times is None or handled < times:
                await session.until(lambda: bool(session.waiting))
                hold = session.waiting[0]
                if script:
                    script.apply(hold)
                else:
                    await ask_about(hold)
                print_stderr(f"{hold.ending.capitalize()}: {hold.held.record.summary}")
                handled += 1
            session.remove(breakpoint)
            await session.until(lambda: not session.holds)
        finally:
            session_task.cancel()

"""`mellow memory`: lists and clears the agents' threads and notes."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.errors import MellowError, UsageError
from mellow.base.text import one_line, plural
from mellow.base.units import rfc3339, to_datetime
from mellow.cli.help import Command
from mellow.cli.output import JsonFlag, print_json, print_stderr, print_table

if TYPE_CHECKING:
    from mellow.runtime.memory.memory import Memory, ThreadSummary
    from mellow.runtime.memory.notes import Note

app = typer.Typer(
    help="List and clear the threads and notes that agents keep.", no_args_is_help=True
)


def _memory() -> "Memory":
    from mellow.base.home import Home
    from mellow.base.settings import SettingsFile
    from mellow.capture.masking import Masker
    from mellow.runtime.memory.memory import Memory

    home = Home.find()
    settings = SettingsFile(home.settings_file)
    return Memory(home, settings, Masker.for_home(home))


@app.command("list", cls=Command)
def list_memory(
    agent: Annotated[str | None, typer.Argument(metavar="AGENT", help="Only this agent's.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the threads and then the notes, each with the latest first."""
    memory = _memory()
    threads = memory.threads(agent)
    notes = memory.notes.all(agent)
    if as_json:
        print_json(*(_as_json("thread", thread) for thread in threads))
        print_json(*(_as_json("note", note) for note in notes))
    elif threads or notes:
        rows = [["THREAD", "AGENT", "LAST USED", "TURNS", "TEXT"]]
        for thread in threads:
            last_used = _format_time(thread.updated_us)
            rows.append([thread.id, thread.agent, last_used, str(thread.turns), thread.title])
        for note in notes:
            last_used = _format_time(note.updated_us)
            rows.append(["(note)", note.agent, last_used, "", one_line(note.text, 80)])
        print_table(rows)
    else:
        print_stderr("There are no threads or notes.")


@app.command(cls=Command)
def clear(
    thread: Annotated[
        str | None, typer.Option(metavar="ID", help="Delete only this thread.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Delete every thread and note, for good.

    The activity log stays.
    """
    if thread is None:
        if not yes:
            _confirm()
        count = _memory().clear()
    elif _memory().forget(thread):
        count = 1
    else:
        raise UsageError("There is no such thread. See `mellow memory list`.")
    if as_json:
        print_json({"deleted": count})
    print_stderr(
        f"Deleted {plural(count, 'item')}. The activity log is separate: see `mellow clear`."
    )


def _confirm() -> None:
    warning = "This deletes every thread and note, for good."
    if not sys.stdin or not sys.stdin.isatty():
        raise UsageError(f"{warning} There is no terminal to ask on: add --yes to go ahead.")
    if not typer.confirm(f"{warning} Go ahead?", err=True):
        raise MellowError("Nothing was deleted.")


def _as_json(kind: str, item: "ThreadSummary | Note") -> dict[str, object]:
    fields = item._asdict()
    updated_at = rfc3339(fields.pop("updated_us"))
    return {"kind": kind, **fields, "updated_at": updated_at}


def _format_time(moment: int) -> str:
    return f"{to_datetime(moment):%Y-%m-%d %H:%M}"

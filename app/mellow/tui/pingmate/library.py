"""Where a draft comes from and goes to: the log, drafts, files and pasted curl commands."""

import asyncio
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from mellow.base.errors import MellowError, UsageError
from mellow.base.home import make_private_folder, typed_path
from mellow.base.records import Record
from mellow.core import Core
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.drafts import Drafts, KeptDraft
from mellow.replay.pingmate.fields.body import read_upload
from mellow.replay.pingmate.formats.curl_reader import files_named, read_curl
from mellow.replay.pingmate.formats.http_files import read_http_file, save_request
from mellow.replay.pingmate.formats.request_files import (
    Collection,
    import_collection,
    open_requests,
    saved_requests,
)
from mellow.replay.pingmate.variables import environment_variable
from mellow.runtime.events import RunStarted
from mellow.store.filters import parse_filter, quote
from mellow.tui.pane import Pane
from mellow.tui.pingmate.variables import Variables
from mellow.tui.request_options import request_option
from mellow_widgets.dialogs import Option

T = TypeVar("T")
RequestChoice = Record | Draft | KeptDraft

CHAT = "Sandbox chat"

_MAX_RUN_REQUESTS = 200
_MAX_HISTORY_REQUESTS = 200
_MAX_CHAT_TURNS = 50
_THREADS_SEARCHED = 5
_SENDABLE = "-method:null -kind:api"


@dataclass(slots=True)
class Shelf:
    """The requests that can be opened."""

    runs: dict[str, list[Record]] = field(default_factory=dict)
    """The requests of the open request's run and of the latest chat, by their heading."""
    saved: Sequence[Draft] = ()
    drafts: Sequence[KeptDraft] = ()
    problems: Sequence[str] = ()
    """Why some saved requests could not be read."""


async def read_shelf(core: Core, drafts: Drafts, current: Draft) -> Shelf:
    saved, problems = await asyncio.to_thread(saved_requests, core.home.requests_folder)
    kept = await asyncio.to_thread(drafts.all)
    return Shelf(await recent_runs(core, current), saved, kept, problems)


async def recent_runs(core: Core, current: Draft) -> dict[str, list[Record]]:
    """The requests of the latest Sandbox chat, and of the draft's run or else the latest run."""
    chat = await _chat_traces(core)
    runs = {CHAT: chat}
    if current.original and current.original.trace_id:
        if current.original.trace_id not in chat:
            runs = {"This run": [current.original.trace_id], **runs}
    elif not chat:
        others = parse_filter(f"{_SENDABLE} -source:pingmate -trace:null")
        latest = await core.log.page(others, limit=1)
        runs = {"Latest run": [record.trace_id for record in latest if record.trace_id]}
    found = {}
    for title, traces in runs.items():
        if traces:
            in_traces = " OR ".join(f"trace:{quote(trace)}" for trace in traces)
            requests = parse_filter(f"({in_traces}) {_SENDABLE} -source:pingmate")
            found[title] = await core.log.page(requests, limit=_MAX_RUN_REQUESTS)
    return found


async def _chat_traces(core: Core) -> list[str]:
    """The traces of the latest chat in the Sandbox, one for each turn."""
    latest = await core.log.page(parse_filter("source:sandbox since:1d"), limit=1)
    if not latest or not latest[0].trace_id:
        return []
    trace_id = latest[0].trace_id

    def thread_traces() -> list[str]:
        memory = core.runtime.memory
        for thread in memory.threads()[:_THREADS_SEARCHED]:
            with suppress(MellowError, OSError):
                events = memory.history(thread.id)
                traces = [event.trace_id for event in events if isinstance(event, RunStarted)]
                if trace_id in traces:
                    return traces[-_MAX_CHAT_TURNS:]
        return [trace_id]

    return await asyncio.to_thread(thread_traces)


async def pick_request(pane: Pane, shelf: Shelf) -> RequestChoice | None:
    """Searches the shelf and the recent history. None stands for a file that is yet to be named."""
    if shelf.problems:
        pane.show_status("\n".join(shelf.problems), "bad")
    in_runs = [record for records in shelf.runs.values() for record in reversed(records)]
    history = await pane.source.log.page(parse_filter(_SENDABLE), limit=_MAX_HISTORY_REQUESTS)
    options: list[Option[RequestChoice | None]] = [
        request_option(record, record, "run") for record in in_runs
    ]
    options += [_draft_option(kept, kept.draft, "draft") for kept in shelf.drafts]
    options += [_draft_option(draft, draft, "saved") for draft in shelf.saved]
    options.append(Option(None, "Open a .http file or a Postman collection…", tag="file"))
    options += [
        request_option(record, record, "history")
        for record in reversed(history)
        if record not in in_runs
    ]
    return await pane.ask.pick("Pick a request", options)


async def from_file(pane: Pane, variables: Variables) -> Draft:
    """Asks for a file, and returns one of its requests. A Postman collection is imported first."""

    async def read(path: Path) -> Collection | list[Draft]:
        file = await asyncio.to_thread(open_requests, path.absolute())
        if not file.requests:
            raise UsageError(f"{path} holds no request.")
        if isinstance(file, Collection):
            return file
        return [file.draft(name) for name in file.requests]

    help_text = "A collection is saved as .http files, with the Postman environments beside it."
    found = await pane.ask.with_path("Open a .http file, or import from Postman", read, help_text)
    if isinstance(found, Collection):
        return await _import(pane, found, variables)
    if len(found) == 1:
        return found[0]
    return await pane.ask.pick("Open", [_draft_option(draft, draft, "") for draft in found])


async def _import(pane: Pane, collection: Collection, variables: Variables) -> Draft:
    core = pane.source.live_core
    pane.show_status(f"Importing {collection.title}…")
    imported = await asyncio.to_thread(
        import_collection, collection, core.home.requests_folder, core.capture.caught_up_masker()
    )
    if not imported.drafts:
        raise UsageError(str(imported))
    if len(imported.environments) == 1:
        variables.choose(imported.environments[0])
    for draft in imported.drafts:
        variables.remember_saved(draft)
    pane.show_status(str(imported), "warning" if imported.left_out else "good")
    first = imported.drafts[0]
    assert first.file, "A request that was saved has a file."
    return next(draft for draft in read_http_file(first.file) if draft.name == first.name)


async def from_curl(pane: Pane, text: str) -> Draft:
    """Reads a curl command. It asks before reading any file that the command would upload."""
    files = files_named(text)
    if files:
        listed = "\n".join(f"  {path}" for path in files)
        await pane.ask.confirm_or_cancel("Read these files?", f"The command would send:\n{listed}")
    pasted = read_curl(text, read_upload)
    if pasted.ignored:
        pane.show_status(f"Ignored: {', '.join(pasted.ignored)}", "warning")
    return pasted.draft


async def save(pane: Pane, draft: Draft) -> Draft:
    """Asks for a name or a path, saves the draft in a .http file, and returns it as saved."""
    folder = pane.source.home.requests_folder
    help_text = f"A name, for a file in {folder}. Or a path that ends in .http."
    typed = (await pane.ask.text("Save the request", help_text, draft.name or "")).strip()
    file_name = re.sub(r"[^\w-]+", "-", typed).strip("-")
    if draft.file and typed == (draft.name or "") and draft.file.suffix.lower() != ".json":
        name = draft.name
        path = draft.file
    elif typed.lower().endswith(".http"):
        name = Path(typed).stem
        path = typed_path(typed).absolute()
        if not path.parent.is_dir():
            raise UsageError(f"There is no folder {path.parent}.")
    elif file_name:
        name = typed
        path = folder / f"{file_name}.http"
        make_private_folder(folder)
    else:
        raise UsageError("A name needs at least one letter or digit.")
    is_another = (path, name) != (draft.file, draft.name)
    if is_another and path.exists() and any(known.name == name for known in read_http_file(path)):
        await pane.ask.confirm_or_cancel(
            "Replace the saved request?", f"{path} already holds {name}."
        )
    saved = save_request(
        replace(draft, name=name), path, pane.source.live_core.capture.caught_up_masker()
    )
    written = next(known for known in read_http_file(path) if known.name == saved.name)
    needed = filter(None, map(environment_variable, written.references().values()))
    unset = ", ".join(dict.fromkeys(name for name in needed if name not in os.environ))
    message = f"Saved to {path}"
    if unset:
        message += f"\nThe file has no secret. Another time, Mellow reads {unset} or asks."
    pane.show_status(message, "good")
    return saved


def draft_label(draft: Draft) -> str:
    """A draft's name, or what its record was about. Empty for a new request."""
    if draft.original and not draft.name:
        return draft.original.question or draft.original.summary
    return draft.name or ""


def _draft_option(choice: T, draft: Draft, tag: str) -> Option[T]:
    request = f"{draft.method} {draft.url}"
    if draft_label(draft):
        return Option(choice, draft_label(draft), request, tag)
    return Option(choice, request, tag=tag)

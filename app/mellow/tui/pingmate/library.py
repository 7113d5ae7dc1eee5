"""Where a draft comes from and goes to: the log, drafts, saved files and pasted curl commands."""

import asyncio
import os
import re
from dataclasses import replace
from pathlib import Path

from mellow.base.errors import UsageError
from mellow.base.home import make_private_folder, typed_path
from mellow.base.records import Record
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.drafts import Drafts, KeptDraft
from mellow.replay.pingmate.fields.body import read_upload
from mellow.replay.pingmate.formats.curl_reader import files_named, read_curl
from mellow.replay.pingmate.formats.environments import environment_named, read_environments
from mellow.replay.pingmate.formats.http_files import (
    read_http_file,
    save_request,
    saved_requests,
)
from mellow.replay.pingmate.variables import environment_variable
from mellow.store.filters import parse_filter, quote
from mellow.tui.pane import Pane
from mellow.tui.request_options import request_option
from mellow_widgets.dialogs import Option

RequestChoice = Record | Draft | KeptDraft

_MAX_TRACE_REQUESTS = 50
_MAX_HISTORY_REQUESTS = 200


async def pick_request(pane: Pane, drafts: Drafts, current: Draft) -> RequestChoice:
    """Offers the current trace's requests, drafts, saved requests and recent history."""
    log = pane.source.log
    folder = pane.source.home.requests_folder
    saved, problems = await asyncio.to_thread(saved_requests, folder)
    if problems:
        pane.show_status("\n".join(problems), "bad")
    trace_id = current.original.trace_id if current.original else None
    if not trace_id:
        last_run = await log.page(parse_filter("source:sandbox since:1d"), limit=1)
        if last_run:
            trace_id = last_run[0].trace_id
    trace: list[Record] = []
    if trace_id:
        in_trace = parse_filter(f"trace:{quote(trace_id)} -method:null")
        trace = await log.page(in_trace, limit=_MAX_TRACE_REQUESTS)
    history = await log.page(parse_filter("-method:null -kind:api"), limit=_MAX_HISTORY_REQUESTS)
    options: list[Option[RequestChoice | None]] = [
        request_option(record, record, "trace") for record in reversed(trace)
    ]
    options += [
        _draft_option(kept, kept.draft, "draft") for kept in await asyncio.to_thread(drafts.all)
    ]
    options += [_draft_option(draft, draft, "saved") for draft in saved]
    options.append(Option(None, "Open a .http file…", tag="file"))
    options += [
        request_option(record, record, "history")
        for record in reversed(history)
        if record not in trace
    ]
    return await pane.ask.pick("Pick a request", options) or await _from_file(pane)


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
    if draft.file and typed == (draft.name or ""):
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
        message += f"\nIt holds no secret. To send it later, set {unset}."
    pane.show_status(message, "good")
    return saved


def variables(pane: Pane, draft: Draft, environment: str | None) -> dict[str, str]:
    """The values that the chosen environment gives to the draft's {{variables}}."""
    folder = _folder(pane, draft)
    # The chosen environment may belong to the folder of an earlier request.
    if environment not in read_environments(folder):
        environment = None
    return environment_named(folder, environment)


async def pick_environment(pane: Pane, draft: Draft) -> str | None:
    known = read_environments(_folder(pane, draft))
    if not known:
        raise UsageError(
            f"No environments yet. Put them in {_folder(pane, draft)}/http-client.env.json, "
            'like {"dev": {"host": "http://127.0.0.1:8000"}}.'
        )
    options = [Option[str | None](name, name, ", ".join(values)) for name, values in known.items()]
    return await pane.ask.pick("Environment", [*options, Option(None, "None")])


def _folder(pane: Pane, draft: Draft) -> Path:
    """The folder whose environment files apply to the draft."""
    if draft.file:
        return draft.file.parent
    return pane.source.home.requests_folder


async def _from_file(pane: Pane) -> Draft:
    path = await pane.ask.path("Open a .http file")
    drafts = read_http_file(path.absolute())
    if len(drafts) == 1:
        return drafts[0]
    return await pane.ask.pick(
        path.name,
        [Option(draft, draft.name or draft.url, f"{draft.method} {draft.url}") for draft in drafts],
    )


def _draft_option(choice: RequestChoice, draft: Draft, tag: str) -> Option[RequestChoice | None]:
    request = f"{draft.method} {draft.url}"
    label = draft.name
    if not label and draft.original:
        label = draft.original.summary
    if label:
        return Option(choice, label, request, tag)
    return Option(choice, request, tag=tag)

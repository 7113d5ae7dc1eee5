"""Copies a request or a record's text, or saves it to a file."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.records import Entry
from mellow.base.text import as_text, is_binary, plural, well_formed
from mellow.base.units import format_size
from mellow.capture.masking.masker import TOKEN, Masker
from mellow.dialects.reading import reply_of
from mellow.formats.destination import writing_whole
from mellow.formats.record_json import entry_json
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.formats.copying import as_curl, as_http, as_python
from mellow.tui import clipboard
from mellow.tui.pane import Pane
from mellow_widgets.dialogs import Option


class _Form(NamedTuple):
    file_name: str
    make: Callable[[], str | bytes]


async def copy_out(
    pane: Pane,
    draft: Draft | None,
    entry: Entry | None,
    *,
    to_file: bool,
    environment: Mapping[str, str] | None = None,
) -> None:
    core = pane.subject.core
    masker = core.capture.masker if core else Masker.for_home(pane.subject.home)
    options = _request_forms(draft, masker, environment or {}) if draft else []
    options += _record_forms(entry) if entry else []
    form = await pane.ask.pick("Save to a file" if to_file else "Copy", options)
    made = form.make()
    data = well_formed(made).encode() if isinstance(made, str) else made
    await hand_over(pane, data, form.file_name, to_file=to_file)


async def hand_over(pane: Pane, data: bytes, file_name: str, *, to_file: bool) -> None:
    """Puts the data on the clipboard, or in a file that the user names."""
    size = format_size(len(data))
    if masks := TOKEN.findall(as_text(data)):
        size += f", with {plural(len(masks), 'mask')} in place of secrets,"
    if to_file:
        path, replace = await pane.ask.new_file("Save as", file_name, pane.subject.home)
        await asyncio.to_thread(_save, path.resolve(), data, replace)
        pane.say(f"Saved {size} to {path.absolute()}", "good")
    elif is_binary(data):
        raise UsageError(
            "This is binary data, which a clipboard cannot hold. Y saves it to a file."
        )
    elif await clipboard.copy(pane.app, as_text(data)):
        pane.say(f"Copied {size.rstrip(',')}.", "good")
    else:
        pane.say(f"Sent {size} to your terminal's clipboard. If nothing pastes, Y saves to a file.")


def _save(target: Path, data: bytes, replace: bool) -> None:
    with writing_whole(target, replace=replace) as file:
        file.buffer.write(data)


def _request_forms(
    draft: Draft, masker: Masker, environment: Mapping[str, str]
) -> list[Option[_Form]]:
    writers = (
        ("curl", "request.sh", as_curl),
        ("Python httpx", "request.py", as_python),
        (".http", "request.http", as_http),
    )
    return [
        Option(
            _Form(name, partial(write, draft, masker, environment)), label, "secrets as variables"
        )
        for label, name, write in writers
    ]


def _record_forms(entry: Entry) -> list[Option[_Form]]:
    record, content = entry
    options = []
    if (reply := reply_of(entry)) and (text := reply.message.text):
        options.append(Option(_Form("answer.txt", lambda: text), "Answer text"))
    for name, side in (("request", content.request), ("response", content.response)):
        if side and side.body:
            form = _Form(f"{name}.body", partial(bytes, side.body))
            options.append(Option(form, f"{name.title()} body", format_size(len(side.body))))
    as_json = _Form("record.json", lambda: jsontext.dumps(entry_json(entry), indent=2))
    options.append(Option(as_json, "Record as JSON"))
    options.append(Option(_Form("id.txt", lambda: record.id), "Record id", record.id))
    if trace_id := record.trace_id:
        options.append(Option(_Form("trace.txt", lambda: trace_id), "Trace id", trace_id))
    return options

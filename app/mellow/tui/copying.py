"""Copies a value, a request or a record's text, or saves it to a file."""

import asyncio
import mimetypes
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.records import Entry
from mellow.base.text import as_text, is_binary, one_line, plural, well_formed
from mellow.base.units import format_size
from mellow.capture.masking import TOKEN, Masker
from mellow.dialects.conversation import Media
from mellow.dialects.reading import reply_of
from mellow.formats.destination import writing_whole
from mellow.formats.record_json import entry_json
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.formats.copying import as_curl, as_http, as_python
from mellow.tui import clipboard
from mellow.tui.pane import Pane
from mellow_widgets.dialogs import Option
from mellow_widgets.nodes import Node
from mellow_widgets.tree_viewer import TreeViewer


class _Format(NamedTuple):
    """One way to write a request or a record out."""

    file_name: str
    render: Callable[[], str | bytes]


async def copy_from_tree(
    pane: Pane,
    viewer: TreeViewer,
    entry: Entry | None,
    environment: Mapping[str, str],
    *,
    to_file: bool,
) -> None:
    """Offers what is at the cursor first, and then the forms of the whole record."""
    draft = draft_to_copy(pane, entry) if entry else None
    nodes = viewer.nodes_at_cursor
    media = next((node.subject for node in nodes if isinstance(node.subject, Media)), None)
    if media and media.encoded:
        await _save_media(pane, media)
        return
    first = _cursor_formats(nodes, viewer.line_at_cursor, pane.screen.get_selected_text())
    await choose_and_copy(pane, draft, entry, to_file=to_file, environment=environment, first=first)


def draft_to_copy(pane: Pane, entry: Entry) -> Draft | None:
    """The record's request, if it has one that could be sent."""
    if pane.source.core is None:
        # A file is trusted no more than an import, whatever source its records claim.
        entry = entry._replace(record=entry.record._replace(source="import"))
    with suppress(UsageError):
        return Draft.of(entry)
    return None


async def choose_and_copy(
    pane: Pane,
    draft: Draft | None,
    entry: Entry | None,
    *,
    to_file: bool,
    environment: Mapping[str, str] | None = None,
    first: Sequence[Option[_Format]] = (),
) -> None:
    """Asks which form of the request or record the user wants, then copies or saves it."""
    core = pane.source.core
    masker = core.capture.caught_up_masker() if core else Masker.for_home(pane.source.home)
    options = list(first)
    if draft:
        options += _request_formats(draft, masker, environment or {})
    if entry:
        options += _record_formats(entry)
    chosen = await pane.ask.pick("Save to a file" if to_file else "Copy", options)
    data = chosen.render()
    if isinstance(data, str):
        data = well_formed(data).encode()
    await copy_or_save(pane, data, chosen.file_name, to_file=to_file)


async def copy_or_save(pane: Pane, data: bytes, file_name: str, *, to_file: bool) -> None:
    """Puts the data on the clipboard, or in a file that the user names."""
    size = format_size(len(data))
    masks = TOKEN.findall(as_text(data))
    if masks:
        size += f", with {plural(len(masks), 'mask')} in place of secrets,"
    if to_file:
        path, replace = await pane.ask.new_file("Save as", file_name, pane.source.home)
        await asyncio.to_thread(_save, path.resolve(), data, replace)
        pane.show_status(f"Saved {size} to {path.absolute()}", "good")
    elif is_binary(data):
        raise UsageError(
            "This is binary data, which a clipboard cannot hold. Y saves it to a file."
        )
    elif await clipboard.copy(pane.app, as_text(data)):
        pane.show_status(f"Copied {size.rstrip(',')}.", "good")
    else:
        pane.show_status(
            f"Sent {size} to your terminal's clipboard. If nothing pastes, Y saves to a file."
        )


async def _save_media(pane: Pane, media: Media) -> None:
    data = media.data()
    if data is None:
        raise UsageError("This file cannot be saved: its data is damaged, or has a mask in it.")
    # The name that the sender gave it is not trusted as a path.
    kind = media.media_type.partition("/")[0]
    stem = kind if kind in ("image", "audio", "video") else "file"
    extension = mimetypes.guess_extension(media.media_type) or ".bin"
    await copy_or_save(pane, data, stem + extension, to_file=True)


def _cursor_formats(
    nodes: Sequence[Node], line: str, selected: str | None
) -> list[Option[_Format]]:
    """The texts around the cursor, from its own node outwards. Each text is offered once."""
    texts = [("Selection", selected or ""), ("Value", nodes[0].value())]
    texts.append(("Path", next((node.path for node in nodes if node.path), "")))
    if nodes[0].text or nodes[0].lines:
        texts.append(("Line", line))
    texts += [(f"All of {node.name}", node.value()) for node in nodes[1:] if node.name]
    options: dict[str, Option[_Format]] = {}
    for label, text in texts:
        if text and text not in options:
            written = _Format("value.txt", partial(str, text))
            options[text] = Option(written, label, one_line(text))
    return list(options.values())


def _save(target: Path, data: bytes, replace: bool) -> None:
    with writing_whole(target, replace=replace) as file:
        file.buffer.write(data)


def _request_formats(
    draft: Draft, masker: Masker, environment: Mapping[str, str]
) -> list[Option[_Format]]:
    writers = (
        ("curl", "request.sh", as_curl),
        ("Python httpx", "request.py", as_python),
        (".http", "request.http", as_http),
    )
    return [
        Option(
            _Format(name, partial(write, draft, masker, environment)), label, "secrets as variables"
        )
        for label, name, write in writers
    ]


def _record_formats(entry: Entry) -> list[Option[_Format]]:
    record, content = entry
    options = []
    reply = reply_of(entry)
    text = reply.message.text if reply else ""
    if text:
        options.append(Option(_Format("answer.txt", lambda: text), "Answer text"))
    for name, side in (("request", content.request), ("response", content.response)):
        if side and side.body:
            body = _Format(f"{name}.body", partial(bytes, side.body))
            options.append(Option(body, f"{name.title()} body", format_size(len(side.body))))
    as_json = _Format("record.json", lambda: jsontext.dumps(entry_json(entry), indent=2))
    options.append(Option(as_json, "Record as JSON"))
    options.append(Option(_Format("id.txt", lambda: record.id), "Record id", record.id))
    trace_id = record.trace_id
    if trace_id:
        options.append(Option(_Format("trace.txt", lambda: trace_id), "Trace id", trace_id))
    return options

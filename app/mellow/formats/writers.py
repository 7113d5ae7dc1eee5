"""Writes records as JSONL, CSV or Markdown."""

import csv
import re
from collections.abc import Iterable
from typing import Any, TextIO

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.records import Entry, Payload
from mellow.base.text import as_text, is_binary, visible, visible_json, visible_lines
from mellow.formats.jsonl import Manifest, OmittedRecord, public_metadata, record_line
from mellow.formats.record_json import entry_json
from mellow.store.chain import ChainedRecord

_FORMULA = re.compile(r"^(?=\s*[-=+@＝＋－＠])|(?<=;)(?=[\s\"]*[=+@-])")


def json_text(document: Json) -> str:
    return visible_json(jsontext.dumps(document))


def write_jsonl(
    file: TextIO, manifest: Manifest, items: Iterable[ChainedRecord | OmittedRecord]
) -> None:
    file.write(f"{json_text(manifest.model_dump())}\n")
    for item in items:
        file.write(
            f"{json_text(item.line() if isinstance(item, OmittedRecord) else record_line(item))}\n"
        )


def write_csv(file: TextIO, manifest: Manifest, records: Iterable[ChainedRecord]) -> None:
    table = csv.writer(file)
    for index, sealed in enumerate(records):
        row = _row(sealed, manifest)
        if not index:
            table.writerow(row)
        table.writerow(map(_cell, row.values()))


def write_markdown(file: TextIO, manifest: Manifest, records: Iterable[ChainedRecord]) -> None:
    facts = manifest.model_dump(exclude={"type", "format", "format_version"})
    facts |= facts.pop("time_range") | facts.pop("chain") | {"models": ", ".join(manifest.models)}
    file.write(f"# Mellow export\n\n{_list(facts)}")
    for sealed in records:
        file.write(f"\n## Record {sealed.seq}\n\n{_list(_row(sealed, manifest))}")
        if content := sealed.content:
            file.write(_side("Request", content.request) + _side("Response", content.response))
            output = entry_json(Entry(sealed.record, content)).get("output") or {}
            for name, value in output.items():
                if value:
                    text = value if isinstance(value, str) else jsontext.dumps(value, indent=2)
                    file.write(f"\n### Output: {name.replace('_', ' ')}\n\n{_fenced(text)}")


def _row(sealed: ChainedRecord, manifest: Manifest) -> Json:
    fields = sealed.record.as_json() if manifest.content else public_metadata(sealed.record)
    return fields | {"hash": sealed.hash.hex()}


def _cell(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, and may start one at a semicolon."""
    if isinstance(value, bool):
        return str(value).lower()
    return _FORMULA.sub("'", visible(value)) if isinstance(value, str) else value


def _list(facts: Json) -> str:
    shown = {name: value for name, value in facts.items() if value is not None and value != ""}
    return "".join(f"- {name}: {inline_code(value)}\n" for name, value in shown.items())


def _side(title: str, payload: Payload | None) -> str:
    if payload is None:
        return ""
    body = f"({len(payload.body):,} bytes of binary data)" if is_binary(payload.body) else ""
    headers = "\n".join(visible(f"{name}: {value}") for name, value in payload.headers)
    blocks = [_fenced(text) for text in (headers, body or as_text(payload.body)) if text]
    if payload.gap:
        blocks.append(f"This body is not whole: {inline_code(payload.gap)}\n")
    return "\n".join([f"\n### {title}\n", *blocks]) if blocks else ""


def inline_code(value: Any) -> str:
    """Recorded text only ever stands in code, where it cannot be a link, an image or HTML."""
    text = visible(value) if isinstance(value, str) else jsontext.dumps(value)
    ticks, space = _longer_run(text, at_least=1), " " if "`" in text else ""
    return f"{ticks}{space}{text}{space}{ticks}"


def _fenced(text: str) -> str:
    ticks = _longer_run(text, at_least=3)
    return f"{ticks}\n{visible_lines(text)}\n{ticks}\n"


def _longer_run(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])

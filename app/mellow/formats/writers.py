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
from mellow.formats.pieces import PieceWriter
from mellow.formats.record_json import entry_json
from mellow.store.chain import ChainedRecord

_FORMULA = re.compile(r"^(?=\s*[-=+@＝＋－＠])|(?<=;)(?=[\s\"]*[=+@-])")


def json_text(document: Json) -> str:
    """Returns compact JSON that is safe to print on a terminal."""
    return visible_json(jsontext.dumps(document))


def write_jsonl(
    file: TextIO, manifest: Manifest, items: Iterable[ChainedRecord | OmittedRecord]
) -> None:
    file.write(f"{json_text(manifest.model_dump())}\n")
    shared = PieceWriter()
    for item in items:
        if isinstance(item, OmittedRecord):
            lines = [item.line()]
        else:
            lines, pieces = shared.add(item.seq, item.content.pieces if item.content else ())
            lines.append(record_line(item, pieces))
        for line in lines:
            file.write(f"{json_text(line)}\n")


def write_csv(file: TextIO, manifest: Manifest, records: Iterable[ChainedRecord]) -> None:
    table = csv.writer(file)
    for index, chained in enumerate(records):
        row = _row(chained, manifest)
        if not index:
            table.writerow(row)
        table.writerow(map(_cell, row.values()))


def write_markdown(file: TextIO, manifest: Manifest, records: Iterable[ChainedRecord]) -> None:
    facts = manifest.model_dump(exclude={"type", "format", "format_version"})
    facts |= facts.pop("time_range") | facts.pop("chain") | {"models": ", ".join(manifest.models)}
    file.write(f"# Mellow export\n\n{_bullet_list(facts)}")
    for chained in records:
        file.write(f"\n## Record {chained.seq}\n\n{_bullet_list(_row(chained, manifest))}")
        content = chained.content
        if content:
            file.write(
                _payload_section("Request", content.request)
                + _payload_section("Response", content.response)
            )
            output = entry_json(Entry(chained.record, content)).get("output") or {}
            for name, value in output.items():
                if value:
                    text = value if isinstance(value, str) else jsontext.dumps(value, indent=2)
                    file.write(f"\n### Output: {name.replace('_', ' ')}\n\n{_fenced(text)}")


def _row(chained: ChainedRecord, manifest: Manifest) -> Json:
    if manifest.content:
        fields = chained.record.as_json()
    else:
        fields = public_metadata(chained.record)
    return fields | {"hash": chained.hash.hex()}


def _cell(value: Any) -> Any:
    """Returns a CSV cell that a spreadsheet will not run as a formula.

    Some spreadsheets also start a new cell at a semicolon.
    """
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return _FORMULA.sub("'", visible(value))
    return value


def _bullet_list(facts: Json) -> str:
    shown = {name: value for name, value in facts.items() if value is not None and value != ""}
    return "".join(f"- {name}: {inline_code(value)}\n" for name, value in shown.items())


def _payload_section(title: str, payload: Payload | None) -> str:
    if payload is None:
        return ""
    if is_binary(payload.body):
        body = f"({len(payload.body):,} bytes of binary data)"
    else:
        body = as_text(payload.body)
    headers = "\n".join(visible(f"{name}: {value}") for name, value in payload.headers)
    blocks = [_fenced(text) for text in (headers, body) if text]
    if payload.gap:
        blocks.append(f"This body is not whole: {inline_code(payload.gap)}\n")
    if not blocks:
        return ""
    return "\n".join([f"\n### {title}\n", *blocks])


def inline_code(value: Any) -> str:
    """Returns the value as Markdown code, where it cannot be a link, an image or HTML."""
    text = visible(value) if isinstance(value, str) else jsontext.dumps(value)
    ticks = _backticks_around(text, at_least=1)
    space = " " if "`" in text else ""
    return f"{ticks}{space}{text}{space}{ticks}"


def _fenced(text: str) -> str:
    ticks = _backticks_around(text, at_least=3)
    return f"{ticks}\n{visible_lines(text)}\n{ticks}\n"


def _backticks_around(text: str, at_least: int) -> str:
    """Returns a run of backticks that is longer than any in the text."""
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])

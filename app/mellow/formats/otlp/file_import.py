"""Reads an OTLP JSON file's spans as masked records: one document, or one on each line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from mellow.base.errors import UsageError
from mellow.base.home import Home
from mellow.base.records import Entry
from mellow.base.text import plural
from mellow.base.units import format_size
from mellow.capture.masking import Masker
from mellow.formats.har_import import LARGEST_FILE
from mellow.formats.otlp.entries import SpanReader
from mellow.formats.otlp.from_json import DECODER, spans_in_document
from mellow.formats.otlp.spans import SpanOrError
from mellow.store.retention.pruning import Progress

# It is matched with NULs removed, so that a file in UTF-16 is recognised and gets a clear error.
_OPENING = re.compile(rb'[^"]*"resource_?(?:[sS]pans|[lL]ogs|[mM]etrics)"')
_NOT_SPACE = re.compile(r"\S")
_OTHER_SIGNALS = {"resourceLogs", "resourceMetrics"}


def is_otlp(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        opening = file.read(4096).replace(b"\0", b"")
    return bool(_OPENING.match(opening)) or b'"resourceSpans":' in opening


class OtlpReader:
    """Reads the spans of an OTLP file. It has its own masker, so it can run on a thread."""

    format = "An OTLP file"

    def __init__(self, home: Home) -> None:
        self._spans = SpanReader(Masker.for_home(home))
        self._other_signals = 0
        self._cut_off_notes: list[str] = []

    def entries(self, path: Path, report: Progress) -> Iterator[Entry]:
        text = _text_of(path)
        read = 0
        for spans, end in self._documents(path, text):
            for number, span in enumerate(spans, 1):
                entry = self._spans.entry(span)
                if entry:
                    yield entry
                report(read + (end - read) * number // len(spans), len(text))
            read = end
        if self._spans.seen == self._spans.rejected:
            raise UsageError(" ".join([f"{path} holds no span that can be read.", *self.notes()]))

    def notes(self) -> list[str]:
        """Returns sentences that say what was skipped, and why."""
        notes = list(self._spans.notes())
        if self._other_signals:
            notes.append(f"Skipped {plural(self._other_signals, 'document')} of logs or metrics.")
        return notes + self._cut_off_notes

    def _documents(self, path: Path, text: str) -> Iterator[tuple[list[SpanOrError], int]]:
        """Yields the spans of each JSON document in the text, and where the document ends."""
        at = 0
        while start := _NOT_SPACE.search(text, at):
            try:
                document, end = DECODER.raw_decode(text, start.start())
                if isinstance(document, dict) and document and document.keys() <= _OTHER_SIGNALS:
                    self._other_signals += 1
                else:
                    yield list(spans_in_document(document)), end
            except (ValueError, RecursionError, ArithmeticError) as error:
                line = text.count("\n", 0, start.start()) + 1
                is_last = at > 0 and text.find("\n", start.end()) < 0
                if is_last and isinstance(error, json.JSONDecodeError):
                    # The collector is still writing it, or was stopped while it did.
                    self._cut_off_notes = [f"Skipped line {line}, the last: it is cut off."]
                    return
                raise UsageError(
                    f"{path} is not OTLP JSON from line {line} on: {error}. Mend it or export it "
                    "again. Spans that were imported already will not be added twice."
                ) from None
            at = end


def _text_of(path: Path) -> str:
    if path.stat().st_size > LARGEST_FILE:
        raise UsageError(f"{path} is over {format_size(LARGEST_FILE)}. Split it between lines.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text, as JSON must be. Save it as UTF-8.") from None

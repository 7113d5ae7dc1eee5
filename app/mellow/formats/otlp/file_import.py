"""Reads an OTLP JSON file's spans as masked records: one document, or one on each line."""

import re
from collections.abc import Iterator
from pathlib import Path

from mellow.base.errors import UsageError
from mellow.base.home import Home
from mellow.base.records import Entry
from mellow.base.text import plural
from mellow.capture.masking import Masker
from mellow.formats.json_stream import InvalidJson, JsonStream
from mellow.formats.otlp.entries import SpanReader
from mellow.formats.otlp.from_json import DECODER, spans_in_document
from mellow.formats.otlp.spans import SpanOrError
from mellow.store.retention.pruning import Progress

# It is matched with NULs removed, so that a file in UTF-16 is recognised and gets a clear error.
_OPENING = re.compile(rb'[^"]*"resource_?(?:[sS]pans|[lL]ogs|[mM]etrics)"')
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
        size = path.stat().st_size
        read = 0
        for spans, end in self._documents(path):
            for number, span in enumerate(spans, 1):
                entry = self._spans.entry(span)
                if entry:
                    yield entry
                report(read + (end - read) * number // len(spans), size)
            read = end
        if self._spans.seen == self._spans.rejected:
            raise UsageError(" ".join([f"{path} holds no span that can be read.", *self.notes()]))

    def notes(self) -> list[str]:
        """Returns sentences that say what was skipped, and why."""
        notes = list(self._spans.notes())
        if self._other_signals:
            notes.append(f"Skipped {plural(self._other_signals, 'document')} of logs or metrics.")
        return notes + self._cut_off_notes

    def _documents(self, path: Path) -> Iterator[tuple[list[SpanOrError], int]]:
        """Yields the spans of each JSON document in the file, and where the document ends."""
        with path.open(encoding="utf-8-sig", newline="") as file:
            stream = JsonStream(file, DECODER)
            is_first = True
            try:
                while stream.peek():
                    yield self._spans_of_next(stream), stream.position
                    is_first = False
            except UnicodeDecodeError:
                problem = f"{path} is not UTF-8 text, as JSON must be. Save it as UTF-8."
                raise UsageError(problem) from None
            except InvalidJson as error:
                if is_first or not error.is_on_last_line:
                    raise UsageError(
                        f"{path} is not OTLP JSON from line {stream.line} on: {error}. Mend it or "
                        "export it again. Spans that were imported already will not be added twice."
                    ) from None
                # The collector is still writing it, or was stopped while it did.
                self._cut_off_notes = [f"Skipped line {error.line}, the last: it is cut off."]

    def _spans_of_next(self, stream: JsonStream) -> list[SpanOrError]:
        document = stream.value()
        if isinstance(document, dict) and document and document.keys() <= _OTHER_SIGNALS:
            self._other_signals += 1
            return []
        try:
            return list(spans_in_document(document))
        except (ValueError, RecursionError, ArithmeticError) as error:
            raise InvalidJson(str(error), stream.line) from None

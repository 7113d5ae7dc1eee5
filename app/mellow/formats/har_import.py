"""Reads a HAR file as masked records, allowing for how browsers and proxies really write it."""

import base64
import codecs
import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

from mellow.base import jsontext
from mellow.base.addresses import origin_of
from mellow.base.errors import UsageError
from mellow.base.forms import FORM, MULTIPART, FormPart, encode_multipart
from mellow.base.home import Home
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.base.records import (
    TRAFFIC_SOURCES,
    Content,
    Entry,
    Headers,
    Mask,
    Payload,
    header,
    mask_places,
)
from mellow.base.text import plural, visible, well_formed
from mellow.base.units import DAY, MILLISECOND, from_datetime
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.linking import Linker
from mellow.capture.masking import TOKEN, Masker
from mellow.formats.json_stream import InvalidJson, JsonStream
from mellow.formats.jsonl import MOMENTS
from mellow.formats.verify import Verdict
from mellow.store.retention.pruning import Progress
from mellow.store.write.writer import storable

NOT_CAPTURED = "the HAR file does not hold it"

_OPENING = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"log"\s*:')
_REASONS_SHOWN = 5


@dataclass(slots=True)
class Unchained(Verdict):
    """The verdict on a file that has no hash chain, such as a HAR."""

    format: str = ""

    def lines(self) -> list[str]:
        found = f"{self.subject} holds {plural(self.records, 'record')}."
        return list(map(visible, [found, *self.notes, f"{self.format} has no chain to verify."]))


def is_har(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".har" or bool(_OPENING.match(file.read(1024)))


class HarReader:
    """Reads the entries of a HAR file.

    It has a capture of its own, so it can run on a thread and publishes no events.
    """

    format = "A HAR file"

    def __init__(self, home: Home) -> None:
        self._masker = Masker.for_home(home)
        self._capture = Capture.unrecorded(self._masker)
        self._linker = Linker()
        self._skipped: list[str] = []
        self._seen: Counter[str] = Counter()

    def entries(self, path: Path, report: Progress) -> Iterator[Entry]:
        _check_encoding(path, report)
        try:
            # The linker reads the traffic in order of time, and a HAR need not be in that order.
            places = sorted(_places_in(path, report))
        except InvalidJson as error:
            raise UsageError(f"{path} is not valid JSON: {error}. Export it again.") from None
        total = sum(place.end - place.start for place in places)
        done = 0
        with path.open("rb") as file:
            for _, number, start, end in places:
                file.seek(start)
                try:
                    item = mapping(jsontext.loads(file.read(end - start)))
                    yield from map(storable, self._linked(item))
                except (ValueError, OverflowError) as error:
                    self._skipped.append(f"entry {number}: {self._masker.text(str(error))}")
                done += end - start
                report(done, total)
        if len(self._skipped) == len(places):
            raise UsageError(" ".join([f"{path} holds no entry that can be read.", *self.notes()]))

    def notes(self) -> list[str]:
        """Returns sentences that say what was skipped, and why."""
        more = len(self._skipped) - _REASONS_SHOWN
        shown = [f"Skipped {reason}." for reason in self._skipped[:_REASONS_SHOWN]]
        if more > 0:
            shown.append(f"Skipped {more:,} more.")
        return shown

    def _linked(self, item: Json) -> list[Entry]:
        entries = [self._entry(item)]
        # Infer nothing from calls by Mellow's own runtime: their log has the real tool calls.
        is_traffic = mapping(item.get("_record")).get("source", "import") in TRAFFIC_SOURCES
        return self._linker.linked(entries) if is_traffic else entries

    def _entry(self, item: Json) -> Entry:
        request, request_gap = request_of(mapping(item.get("request")))
        started = start_of(item)
        har_response = mapping(item.get("response"))
        if mapping(item.get("_record")).get("withheld"):
            request_gap = NOT_CAPTURED
        # A HAR's bodies are decoded already, whatever their headers still say.
        copy = self._capture.read(replace(request, headers=()))
        exchange = self._capture.exchange_at_once(Context("import"), request, copy)
        response = response_of(har_response, request.method)
        status = status_of(har_response)
        if status:
            decoded = [pair for pair in response.headers if pair[0].lower() != "content-encoding"]
            exchange.respond(status, decoded if response.body else [])
            self._masker.headers(response.headers)  # Learns secrets that the body may repeat.
            exchange.feed(response.body)
            record, content = exchange.finish()
        else:
            problem = (
                string(har_response.get("_error") or item.get("_error")) or "There was no response."
            )
            record, content = exchange.finish("broken", problem)
        record = record._replace(
            id=self._id(item, started),
            started_us=started,
            duration_us=duration_of(item.get("time")),
            first_token_us=None,
        )
        headers, _ = self._masker.headers(response.headers)
        stored_response = None
        if content.response:
            stored_response = replace(content.response, headers=headers)
        content = replace(
            content,
            request=_with_gap(content.request, request_gap),
            response=_with_gap(stored_response, response.gap),
            masks=_masks(record.url or "", content),
            event_times_ms=(),
            phase_ends_us=(),
        )
        return Entry(record, content)

    def _id(self, item: Json, started: int) -> str:
        """Returns a record id that is the same each time, so that a second import adds nothing."""
        exported_id = string(mapping(item.get("_record")).get("id"))
        if re.fullmatch(r"[a-f][0-9a-f]{15}", exported_id):
            return exported_id
        # Keyed, as an entry holds secrets, and an id must not confirm a guess at one.
        keyed = f"{started} {self._masker.token(jsontext.dumps(item))}"
        self._seen[keyed] += 1
        digest = hashlib.sha256(f"{keyed} {self._seen[keyed]}".encode()).digest()
        return "abcdef"[digest[0] % 6] + digest[1:].hex()[:15]


class _Place(NamedTuple):
    """Where an entry stands in the file, in bytes. Places sort by the entry's time."""

    started_us: int
    number: int
    start: int
    end: int


def _places_in(path: Path, report: Progress) -> list[_Place]:
    """Finds the entries. It reads the whole file, so that a broken one adds nothing."""
    places = None
    # In Latin-1 a position counts bytes. JSON's own characters are the same as in UTF-8.
    with path.open(encoding="latin-1", newline="") as file:
        skipped = len(codecs.BOM_UTF8)
        if file.read(skipped) != codecs.BOM_UTF8.decode("latin-1"):
            skipped = file.seek(0)
        stream = JsonStream(file)
        for _ in _member(stream, "log"):
            for _ in _member(stream, "entries"):
                if stream.peek() != "[":
                    stream.value()
                    continue
                places = []
                for number, _ in enumerate(stream.items(), 1):
                    start = skipped + stream.position
                    started = _start_or_zero(mapping(stream.value()))
                    places.append(_Place(started, number, start, skipped + stream.position))
                    report(0, 0)
        stream.expect_end()
    if places is None:
        raise UsageError(f"{path} is not a HAR file: it has no log.entries. Export it again.")
    return places


def _member(stream: JsonStream, name: str) -> Iterator[None]:
    """Reads a value, and stops before its member of this name, if it is an object with one."""
    if stream.peek() != "{":
        stream.value()
        return
    for key in stream.keys():  # noqa: SIM118 (it is no dict)
        if key == name:
            yield
        else:
            stream.value()


def _check_encoding(path: Path, report: Progress) -> None:
    try:
        with path.open(encoding="utf-8", newline="") as file:
            while file.read(2**20):
                report(0, 0)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text, as a HAR must be. Save it as UTF-8.") from None


def _start_or_zero(item: Json) -> int:
    try:
        return start_of(item)
    except ValueError:
        return 0


def start_of(item: Json) -> int:
    """Returns when an entry started. Raises ValueError if it has no usable time."""
    with suppress(ValueError, OverflowError):
        text = string(item.get("startedDateTime")).strip().upper()
        moment = from_datetime(datetime.fromisoformat(text))
        if moment in MOMENTS:
            return moment
    raise ValueError("its startedDateTime is not a time like 2025-01-31T12:00:00Z")


def duration_of(milliseconds: Any) -> int | None:
    duration = _number(milliseconds) * MILLISECOND
    return round(duration) if 0 <= duration < 365 * DAY else None


def status_of(response: Json) -> int | None:
    status = _number(response.get("status"))
    return int(status) if 100 <= status <= 999 else None


def request_of(request: Json) -> tuple[Request, str | None]:
    """Returns the request, and why its body is incomplete, if it is."""
    method = string(request.get("method")).strip()
    url = well_formed(string(request.get("url")))
    if not url or not re.fullmatch(r"[A-Za-z_-]+", method):
        raise ValueError("it has no URL, or no method such as GET")
    origin_of(url)  # Raises ValueError unless it is an HTTP URL.
    posted = mapping(request.get("postData"))
    headers = _headers(request, posted.get("mimeType"))
    payload = _body(posted)
    if not payload.body and sequence(posted.get("params")):
        headers, payload = _form(headers, list(map(mapping, posted["params"])))
    size = max(_number(request.get("bodySize")), _number(header(headers, "content-length")))
    is_multipart = header(headers, "content-type").lower().startswith(MULTIPART)
    # Browsers leave out the files in an upload, and garble a compressed body.
    is_cut = len(payload.body) < size and (
        not payload.body or (is_multipart and posted.get("text"))
    )
    looks_compressed = payload.body.startswith((b"\x1f", b"(\xc2"))  # gzip or zstd
    is_garbled = looks_compressed and header(headers, "content-encoding")
    gap = payload.gap
    if not gap and (is_cut or is_garbled):
        gap = NOT_CAPTURED
    return Request(method.upper(), url.partition("#")[0], headers, payload.body), gap


def _form(headers: Headers, parameters: list[Json]) -> tuple[Headers, Payload]:
    """Rebuilds a form's body from the parameters that a HAR lists in its place."""
    parts = [
        FormPart(
            well_formed(string(parameter.get("name"))),
            well_formed(_as_string(parameter.get("value"))).encode(),
            well_formed(string(parameter.get("fileName"))) or None,
            well_formed(string(parameter.get("contentType"))) or None,
        )
        for parameter in parameters
    ]
    media_type = header(headers, "content-type") or FORM
    if media_type.lower().startswith(MULTIPART):
        media_type, body = encode_multipart(parts)
    else:
        body = urlencode([(part.name, part.value) for part in parts]).encode()
    others = [pair for pair in headers if pair[0].lower() != "content-type"]
    gap = None
    if any(part.filename and not part.value for part in parts):
        gap = NOT_CAPTURED
    return [*others, ("Content-Type", media_type)], Payload(body=body, gap=gap)


def response_of(response: Json, method: str) -> Payload:
    content = mapping(response.get("content"))
    payload = _body(content)
    size = _number(content.get("size"))
    is_empty = size == 0 or method == "HEAD" or status_of(response) in (204, 304)
    is_missing = not payload.body and not is_empty and (size > 0 or content.get("text") is None)
    gap = payload.gap
    if not gap and is_missing:
        gap = NOT_CAPTURED
    return Payload(_headers(response, content.get("mimeType")), payload.body, gap)


def _headers(message: Json, media_type: Any) -> Headers:
    """Returns a request's or a response's headers, without HTTP/2's pseudo-headers."""
    headers = []
    for pair in map(mapping, sequence(message.get("headers"))):
        name = string(pair.get("name"))
        if name and not name.startswith(":"):
            # Some tools join repeated headers with line breaks.
            for value in _as_string(pair.get("value")).split("\n"):
                headers.append((well_formed(name), well_formed(value).strip()))
    if "/" in string(media_type) and not header(headers, "content-type"):
        headers.append(("Content-Type", well_formed(media_type)))
    return headers


def _body(holder: Json) -> Payload:
    text = _as_string(holder.get("text"))
    gap = None
    if string(holder.get("comment")).startswith("Not whole"):
        gap = "the HAR file holds only part of it"
    if string(holder.get("encoding") or holder.get("_encoding")).lower() != "base64":
        return Payload(body=well_formed(text).encode(), gap=gap)
    try:
        return Payload(body=base64.b64decode("".join(text.split()), validate=True), gap=gap)
    except ValueError:
        return Payload(gap="the HAR file's base64 for it is damaged")


def _number(value: Any) -> float:
    """Reads a number, also from a string. As in HAR itself, -1 means unknown."""
    if isinstance(value, str):
        value = jsontext.parse(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    return -1


def _as_string(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return jsontext.dumps(value)


def _with_gap(payload: Payload | None, gap: str | None) -> Payload | None:
    if payload is None:
        return None
    return replace(payload, gap=payload.gap or gap)


def _masks(url: str, content: Content) -> list[Mask]:
    """Lists the masks in a request, also any from before the export. None names a variable."""
    request = content.request or Payload()
    places = mask_places(url, request.headers, request.body)
    found = (Mask(token, place, None) for place, text in places for token in TOKEN.findall(text))
    return list(dict.fromkeys(found))

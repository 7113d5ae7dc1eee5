"""Reads HTTP/1 responses as leniently as curl does, for the relay and for Mellow's own requests.

llhttp and h11 both refuse responses that curl takes. Leniency is safe here for two reasons: no
client sees the server's own framing, and a connection is reused only after an unambiguous response.
"""

import re
from collections.abc import Callable

from mellow.base.records import header

LONGEST_HEAD = 300 * 1024

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_STATUS_LINE = re.compile(r"HTTP/(\d)(?:\.(\d))?[ \t]+([1-9]\d\d)(?!\d)[ \t]?(.*)", re.A | re.I)
_FOLD = re.compile(r"\n[ \t]+")
_FIELD = re.compile(r"^([-!#$%&'*+.^_`|~\w]+)([ \t]*):[ \t]*(.*)", re.A | re.M)
_STRAY_BREAK = re.compile(r"[\r\v\f]")
_LENGTH = re.compile(r"\+?0*(\d{1,99})", re.A)
_CHUNK_SIZE = re.compile(rb"[ \t]*([0-9a-fA-F]{1,16})(?![0-9a-fA-FxX])")


class NotHttp(ConnectionError):
    """Bytes that are not HTTP. It never quotes them, as they may be half a secret."""


class Dropped(ConnectionError):
    """The connection ended before the response did."""


def has_no_body(method: str, status: int) -> bool:
    is_tunnel = method == "CONNECT" and status < 300
    return method == "HEAD" or status in (101, 204, 304) or is_tunnel


def chunk_of(data: bytes) -> bytes:
    """The data as one chunk of a chunked body. The empty chunk ends the body."""
    return b"%x\r\n%b\r\n" % (len(data), data)


class ResponseParser:
    """Parses one response, fed in pieces of any size. Raises NotHttp."""

    def __init__(self, method: str) -> None:
        self.status = 0
        """0 until the head is whole. Interim responses are skipped."""
        self.reason = ""
        self.headers: list[tuple[str, str]] = []
        """With at most one Content-Length, and that only if it is the body's."""
        self.body: list[bytes] = []
        """What has not been taken yet."""
        self.is_over = False
        self.is_framed = True
        """If not, the body lasts until the connection closes."""
        self.keeps_alive = False
        self.after_head = b""
        """The start of a WebSocket or a tunnel."""
        self._method = method
        self._unparsed = b""
        self._bytes_left = 0
        # Not a bound method, which would be a reference cycle for every call.
        self._step: _Step = ResponseParser._read_head

    def feed(self, data: bytes) -> None:
        data = self._unparsed + data
        position = 0
        while position < len(data):
            reached = self._step(self, data, position)
            if reached is None:
                break
            position = reached
        self._unparsed = data[position:]
        if len(self._unparsed) > LONGEST_HEAD:
            raise NotHttp

    def feed_eof(self) -> None:
        """The server closed the connection in good order."""
        self.keeps_alive = False
        if not self.is_framed:
            self.is_over = True

    def take(self) -> bytes:
        body = b"".join(self.body)
        self.body = []
        return body

    # Each step reads from `start`, and returns how far it got, or None if it needs more bytes.

    def _read_head(self, data: bytes, start: int) -> int | None:
        if data[start] in b"\r\n":
            return start + 1
        if not b"HTTP/".startswith(data[start : start + 5].upper()):
            raise NotHttp
        end = _END_OF_HEAD.search(data, start)
        if not end:
            return None
        head = data[start : end.start() + 1].decode("utf-8", "surrogateescape")
        head = _STRAY_BREAK.sub(" ", head.replace("\r\n", "\n"))
        first_line = _STATUS_LINE.match(head)
        if not first_line or "\0" in head or len(head) > LONGEST_HEAD:
            raise NotHttp
        major, minor, status, reason = first_line.groups()
        if status.startswith("1") and status != "101":
            return end.end()
        lines = head[first_line.end() :]
        fields = _FIELD.findall(_FOLD.sub(" ", lines))
        self.headers = [(name, value.rstrip(" \t")) for name, _, value in fields]
        is_tidy = len(fields) == lines.count("\n") - 1 and not any(gap for _, gap, _ in fields)
        connection = header(self.headers, "connection").lower()
        self.keeps_alive = is_tidy and (major, minor) == ("1", "1") and "close" not in connection
        self._choose_framing(int(status))
        self.status = int(status)
        self.reason = reason
        return end.end()

    def _choose_framing(self, status: int) -> None:
        if status == 101 or (self._method == "CONNECT" and status < 300):
            self.keeps_alive = False
            self.is_over = True
            self._step = ResponseParser._read_tunnel
            return
        is_chunked = self._settle_codings()
        length = self._settle_length()
        if has_no_body(self._method, status):
            self._end()
        elif is_chunked:
            self._step = ResponseParser._read_chunk_size
        elif length is None:
            self.is_framed = False
            self.keeps_alive = False
            self._step = ResponseParser._read_until_close
        elif length:
            self._bytes_left = length
            self._step = ResponseParser._read_sized_body
        else:
            self._end()

    def _settle_codings(self) -> bool:
        """Returns whether the body is chunked."""
        given = header(self.headers, "transfer-encoding").lower()
        if given in ("", "chunked"):
            return bool(given)
        self.keeps_alive = False
        codings = given.replace(",", " ").split()
        # Transfer-Encoding is not passed on, so a client must learn of compression another way.
        compressions = [name for name in codings if name not in ("chunked", "identity")]
        if compressions:
            earlier = header(self.headers, "content-encoding").replace(",", " ").split()
            self._remove("content-encoding")
            self.headers.append(("Content-Encoding", ", ".join(earlier + compressions)))
        return "chunked" in codings

    def _settle_length(self) -> int | None:
        """Returns the body's length, if it has one. Of several, the last one counts."""
        given = [value for name, value in self.headers if name.lower() == "content-length"]
        if not given:
            return None
        is_overruled = bool(header(self.headers, "transfer-encoding"))
        number = _LENGTH.match(given[-1])
        if number and given == [number[1]] and not is_overruled:
            return int(number[1])
        self.keeps_alive = False
        self._remove("content-length")
        if is_overruled:
            return None
        if not number:
            raise NotHttp
        self.headers.append(("Content-Length", number[1]))
        return int(number[1])

    def _remove(self, name: str) -> None:
        self.headers = [pair for pair in self.headers if pair[0].lower() != name]

    def _read_sized_body(self, data: bytes, start: int) -> int:
        end = self._read_counted(data, start)
        if not self._bytes_left:
            self._end()
        return end

    def _read_until_close(self, data: bytes, start: int) -> int:
        self.body.append(data[start:])
        return len(data)

    def _read_chunk_size(self, data: bytes, start: int) -> int | None:
        line_end = data.find(b"\n", start)
        if line_end < 0:
            return None
        size = _CHUNK_SIZE.match(data, start, line_end)
        if not size:
            raise NotHttp
        if data[size.end() : line_end] != b"\r":
            self.keeps_alive = False
        self._bytes_left = int(size[1], 16)
        if not self._bytes_left:
            self._step = ResponseParser._read_trailer
            return line_end + 1
        end = line_end + 1 + self._bytes_left
        if data[end : end + 2] == b"\r\n":  # As nearly always, the whole chunk is here.
            self.body.append(data[line_end + 1 : end])
            return end + 2
        self._step = ResponseParser._read_chunk
        return line_end + 1

    def _read_chunk(self, data: bytes, start: int) -> int:
        end = self._read_counted(data, start)
        if not self._bytes_left:
            self._step = ResponseParser._read_chunk_end
        return end

    def _read_chunk_end(self, data: bytes, start: int) -> int:
        if data[start] not in b" \t\r\n":
            raise NotHttp  # The size was wrong. To skip the rest would lose data unnoticed.
        if data[start : start + 1] == b"\n":
            self._step = ResponseParser._read_chunk_size
        return start + 1

    def _read_trailer(self, data: bytes, start: int) -> int | None:
        line_end = data.find(b"\n", start)
        if line_end < 0:
            return None
        if data[start:line_end] in (b"", b"\r"):
            self._end()
        return line_end + 1

    def _read_tunnel(self, data: bytes, start: int) -> int:
        self.after_head += data[start:]
        return len(data)

    def _read_excess(self, data: bytes, start: int) -> int:
        """What follows a response must never be taken for the next one."""
        self.keeps_alive = False
        return len(data)

    def _read_counted(self, data: bytes, start: int) -> int:
        piece = data[start : start + self._bytes_left]
        self.body.append(piece)
        self._bytes_left -= len(piece)
        return start + len(piece)

    def _end(self) -> None:
        self.is_over = True
        self._step = ResponseParser._read_excess


_Step = Callable[[ResponseParser, bytes, int], int | None]

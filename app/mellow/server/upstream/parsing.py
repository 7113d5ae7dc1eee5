"""One response, as llhttp reads it."""

import httptools

from mellow.capture.relaying import decode_headers
from mellow.server.heads import LONGEST_HEADER, MOST_HEADERS, NotHttp, has_no_body


class Arriving:
    def __init__(self, method: str) -> None:
        self.status = 0
        """0 until the head is whole."""
        self.reason = b""
        self.headers: list[tuple[str, str]] = []
        self.body: list[bytes] = []
        """What has not been taken yet."""
        self.is_over = self.keeps_alive = False
        self.after_head = b""
        """The start of a WebSocket or a tunnel."""
        self._method = method
        self._fields: list[tuple[bytes, bytes]] = []
        self._undigested = 0
        self._parser = httptools.HttpResponseParser(self)
        # As browsers and SDKs do. The client gets a head and chunks that are spelled anew.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def feed(self, data: bytes) -> None:
        if self.status == 101:
            self.after_head += data
            return
        self._undigested += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self.after_head = data[upgrade.args[0] :]
        except httptools.HttpParserError:
            self.keeps_alive = False
            if not self.is_over:
                raise NotHttp from None
        if self._undigested > LONGEST_HEADER and not self.is_over:
            raise NotHttp

    def take(self) -> bytes:
        body, self.body = b"".join(self.body), []
        return body

    def forget(self) -> None:
        """It and its parser hold each other."""
        del self._parser

    def on_message_begin(self) -> None:
        if self.is_over:
            raise NotHttp
        self.reason, self._fields = b"", []

    def on_status(self, reason: bytes) -> None:
        self.reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        self._undigested = 0
        if self.status:  # A trailer.
            return
        if len(self._fields) == MOST_HEADERS or len(name) + len(value) > LONGEST_HEADER:
            raise NotHttp
        self._fields.append((name, value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        self._undigested, status = 0, self._parser.get_status_code()
        if status >= 200 or status == 101:
            self.status, self.headers = status, decode_headers(self._fields)
            self.is_over = has_no_body(self._method, status)
            self.keeps_alive = status != 101 and self._parser.should_keep_alive()

    def on_body(self, data: bytes) -> None:
        if self.is_over:
            raise NotHttp
        self._undigested = 0
        self.body.append(data)

    def on_message_complete(self) -> None:
        self.is_over = bool(self.status)


class ArrivingTunnel(Arriving):
    """The answer to CONNECT. The parser does not know that the tunnel begins after its head."""

    def feed(self, data: bytes) -> None:
        for line in data.splitlines(keepends=True):
            if self.is_over:
                self.after_head += line
            else:
                super().feed(line)

"""Responses that curl takes are taken, by the relay and by Mellow's own sender alike."""

import asyncio
import gzip
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.http.response_parser import NotHttp, ResponseParser, chunk_of
from tests.support.real_curl import needs_curl, run_script
from tests.support.wire import ask

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = b"Content-Length: 2\r\n\r\nhi"
CHUNKED = b"Transfer-Encoding: chunked\r\n"
CHUNKS = b"\r\n2\r\nhi\r\n0\r\n\r\n"
STALE = OK + b"Content-Length: 5\r\n\r\nstale"

TAKEN = {
    "bare LF": b"HTTP/1.1 200 OK\nContent-Length: 2\n\nhi",
    "bare LF in chunks": OK + CHUNKED + b"\n2\nhi\n0\n\n",
    "no reason": b"HTTP/1.1 200\r\n" + SIZED,
    "odd reason": b"HTTP/1.1 200 Tr\xe8s\tbien\r\n" + SIZED,
    "spaces in the status line": b"HTTP/1.1  200  OK\r\n" + SIZED,
    "HTTP/1.0": b"HTTP/1.0 200 OK\r\n" + SIZED,
    "HTTP/2 in name": b"HTTP/2 200\r\n" + SIZED,
    "interim": b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103\r\nLink: </a>\r\n\r\n" + OK + SIZED,
    "folded": OK + b"X-A: b\r\n\tc\r\n" + SIZED,
    "space before a colon": OK + b"X-A : b\r\n" + SIZED,
    "odd name": OK + b"X A(\xff): b\r\n: c\r\n" + SIZED,
    "odd value": OK + b"X-A: \x01\x0b\x7f\xff\r\nX-B:\r\n" + SIZED,
    "many headers": OK + b"X-A: b\r\n" * 500 + SIZED,
    "long header": OK + b"X-A: " + b"b" * 40_000 + b"\r\n" + SIZED,
    "spaces round a length": OK + b"content-length:\t 002 \r\n\r\nhi",
    "signed length": OK + b"Content-Length: +2\r\n\r\nhi",
    "length twice": OK + b"Content-Length: 2\r\n" + SIZED,
    "list of lengths": OK + b"Content-Length: 2, 2\r\n\r\nhi",
    "length and chunks": OK + b"Content-Length: 1\r\n" + CHUNKED + CHUNKS,
    "chunks and length": OK + CHUNKED + b"Content-Length: 99\r\n" + CHUNKS,
    "chunked twice": OK + CHUNKED + CHUNKED + CHUNKS,
    "chunked in capitals": OK + b"Transfer-Encoding:  Chunked \r\n" + CHUNKS,
    "chunks in HTTP/1.0": b"HTTP/1.0 200 OK\r\n" + CHUNKED + CHUNKS,
    "odd chunk lines": OK + CHUNKED + b'\r\n01 \r\nh\r\n1;a="b; c\r\ni\r\n000 ;x\r\n\r\n',
    "trailer": OK + CHUNKED + b"\r\n2\r\nhi\r\n0\r\nSum: 1\r\n\r\n",
    "response after the end": OK + SIZED + STALE,
    "response after the chunks": OK + CHUNKED + CHUNKS + STALE,
    "line after the end": OK + SIZED + b"\r\n",
}
# Versions of curl differ on these.
ALSO_TAKEN = {
    "two lengths": OK + b"Content-Length: 1\r\n" + SIZED,
    "line without a colon": OK + b"nonsense\r\n" + SIZED,
    "bare CR": OK + b"X-A: b\rContent-Length: 1\r\n" + SIZED,
    "blank line first": b"\r\n" + OK + SIZED,
}
AMBIGUOUS = [
    "HTTP/1.0",
    "space before a colon",
    "two lengths",
    "length and chunks",
    "chunked twice",
    "response after the end",
    "response after the chunks",
]
REFUSED = {
    "no status": b"HTTP/1.1 OK\r\n" + SIZED,
    "no head": b"hi",
    "negative length": OK + b"Content-Length: -2\r\n\r\nhi",
    "endless head": OK + b"X-A: " + b"b" * 1_000_000,
    "no chunk size": OK + CHUNKED + b"\r\nhi\r\n0\r\n\r\n",
    "wrong chunk size": OK + CHUNKED + b"\r\n1\r\nhi\r\n0\r\n\r\n",
}


async def relayed(server, upstream):
    got = await ask(server.bridge.me.url, "GET", "/p/local/thing")
    return got.body if got.status == 200 and got.is_whole else None


async def sent(server, upstream):
    got = await server.sender.send(Context("pingmate"), Request("GET", upstream.url))
    return got.body if got.entry.record.outcome == "ok" else None


both_clients = pytest.mark.parametrize("fetch", [relayed, sent])


def says(data):
    async def answer(call):
        call.writer.write(data)

    return answer


@needs_curl
async def test_curl_takes_them(upstream, tmp_path):
    for name, said in TAKEN.items():
        upstream.answer = says(said)
        await run_script(f"curl -sS -m 10 -o body {upstream.url}", tmp_path)
        assert (tmp_path / "body").read_bytes() == b"hi", name


@both_clients
async def test_odd_responses_are_taken_and_never_spoil_the_next(server, upstream, fetch):
    for name, said in (TAKEN | ALSO_TAKEN).items():
        upstream.answer = says(said)
        assert await fetch(server, upstream) == b"hi", name
        upstream.answer = lambda call: call.reply(b"fresh")
        assert await fetch(server, upstream) == b"fresh", name
        odd, fresh = upstream.calls[-2:]
        assert name not in AMBIGUOUS or odd.writer is not fresh.writer, name


@both_clients
async def test_a_plain_response_leaves_its_connection_for_the_next(server, upstream, fetch):
    for said in (OK + SIZED, OK + CHUNKED + CHUNKS, OK + SIZED):
        upstream.answer = says(said)
        assert await fetch(server, upstream) == b"hi"
    assert len({call.writer for call in upstream.calls}) == 1


@both_clients
async def test_a_body_without_a_length_lasts_until_the_close(server, upstream, fetch):
    async def answer(call):
        call.writer.write(b"HTTP/1.0 200 OK\r\n\r\nh")
        await asyncio.sleep(0)
        call.writer.write(b"i")
        call.writer.close()

    upstream.answer = answer
    assert await fetch(server, upstream) == b"hi"


@both_clients
async def test_what_has_no_sure_meaning_is_a_failure(server, upstream, fetch):
    for name, said in REFUSED.items():
        upstream.answer = says(said)
        assert await fetch(server, upstream) is None, name


async def test_a_compressed_transfer_reaches_the_client_labelled(server, gateway, upstream):
    body = chunk_of(gzip.compress(b"hi")) + chunk_of(b"")
    upstream.answer = says(OK + b"Transfer-Encoding: gzip, chunked\r\n\r\n" + body)
    got = await ask(gateway, "GET", "/p/local/thing")
    assert (got.header("content-encoding"), gzip.decompress(got.body)) == ("gzip", b"hi")
    assert await sent(server, upstream) == b"hi"


def parsed(said, cuts):
    response = ResponseParser("GET")
    for start, end in pairwise([0, *sorted(cuts), None]):
        response.feed(said[start:end])
    return response.status, response.headers, response.take(), response.is_over


@pytest.mark.parametrize("name", sorted(TAKEN.keys() - {"long header", "many headers"}))
def test_a_response_reads_the_same_byte_by_byte(name):
    assert parsed(TAKEN[name], range(len(TAKEN[name]))) == parsed(TAKEN[name], [])


@given(st.sampled_from(list(TAKEN.values())), st.integers(0, 90), st.binary(max_size=4))
def test_a_damaged_response_is_refused_or_has_clean_headers(said, place, damage):
    with suppress(NotHttp):
        _, headers, _, _ = parsed(said[:place] + damage + said[place + 1 :], [])
        assert not set("".join(map("".join, headers))) & set("\r\n\0")

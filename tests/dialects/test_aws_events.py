"""AWS's binary event stream: reading it however it arrives, and changing it without breaking it."""

import json
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mellow.dialects.aws_events import readable, rewritten, split_messages
from mellow.dialects.framing import AwsEvents
from mellow.dialects.reading import reply_of
from tests.support.aws_streams import (
    AWS_EVENTS,
    aws_exception,
    converse_stream,
    converse_text,
    invoke_stream,
    message,
)
from tests.support.streams import read
from tests.support.traffic import record_http

CONVERSE = "/model/smol/converse-stream"
KEY = "sk-Canary0123456789abcdef"

quick = settings(max_examples=60, derandomize=True, deadline=None)
fields = st.dictionaries(st.text(max_size=4), st.text(max_size=12) | st.integers(), max_size=3)
events = st.lists(st.builds(lambda one: {"metadata": one}, fields), min_size=1, max_size=5)
writers = st.sampled_from([converse_stream, invoke_stream])


def framed(*chunks):
    framer = AwsEvents()
    return [json.loads(frame.data) for chunk in chunks for frame in framer.feed(chunk)]


def has_right_checksums(stream):
    messages, end = split_messages(stream)
    sums = (zlib.crc32(one.raw[:-4]).to_bytes(4) == one.raw[-4:] for one in messages)
    return end == len(stream) and all(sums)


@quick
@given(events, writers, st.integers(1, 80))
def test_a_stream_reads_the_same_however_it_is_cut(sent, write, size):
    stream = write(sent)
    assert framed(*(stream[at : at + size] for at in range(0, len(stream), size))) == sent


@quick
@given(events, writers, st.integers(0, 999))
def test_a_stream_that_stops_early_gives_its_whole_messages(sent, write, length):
    stream = write(sent)[:length]
    got = framed(stream)
    assert got == sent[: len(got)]
    assert got == sent or len(write(sent[: len(got) + 1])) > length


@quick
@given(events, writers)
def test_a_changed_stream_is_valid_and_an_unchanged_one_is_the_same_bytes(sent, write):
    stream = write([*sent, {"metadata": {"note": "<old>"}}])
    assert rewritten(stream, lambda text: text) == stream
    changed = rewritten(stream, lambda text: text.replace(b"<old>", b"much longer"))
    assert has_right_checksums(changed)
    assert framed(changed) == [*sent, {"metadata": {"note": "much longer"}}]


@quick
@given(st.binary(max_size=40), st.binary(max_size=40), st.binary(max_size=20))
def test_no_headers_payload_or_trailing_bytes_raise(head, payload, rest):
    stream = message(payload, {":event-type": "chunk"}, head) + rest
    assert readable(stream).endswith(b"\n")
    assert split_messages(rewritten(stream, bytes.upper))[0]
    assert not read(CONVERSE, stream, content_type=AWS_EVENTS).complete


def test_headers_of_every_type_are_passed_over():
    values = [b"", b"", b"1", b"22", b"4" * 4, b"8" * 8, b"\0\2ab", b"\0\1s", b"t" * 8, b"u" * 16]
    others = b"".join(b"\1x" + bytes([kind]) + value for kind, value in enumerate(values))
    assert framed(message(b"{}", {":event-type": "ping"}, others)) == [{"ping": {}}]


async def recorded(core, stream, path=CONVERSE):
    return await record_http(
        core,
        f"http://127.0.0.1:9{path}",
        method="POST",
        body=b'{"messages": []}',
        response_headers=[("Content-Type", AWS_EVENTS)],
        response=stream,
    )


async def test_an_exception_in_a_stream_fails_the_call(core):
    stream = converse_stream(converse_text("So")[:1]) + aws_exception("throttling", "Slow down")
    record = (await recorded(core, stream)).record
    assert (record.outcome, "Slow down" in record.error) == ("failed", True)


async def test_a_stream_without_its_end_is_truncated(core):
    stream = converse_stream(converse_text("So", " far")[:2])
    entry = await recorded(core, stream[:-9])
    assert (entry.record.outcome, reply_of(entry).message.text) == ("truncated", "So")


@pytest.mark.parametrize("texts", [[f"Use {KEY}."], ["Use ", KEY[:9], KEY[9:], "."]])
@pytest.mark.parametrize("is_invoke", [False, True])
async def test_a_secret_is_masked_and_the_stream_stays_valid(core, texts, is_invoke):
    if is_invoke:
        sent = [*({"generation": text} for text in texts), {"stop_reason": "stop"}]
        entry = await recorded(core, invoke_stream(sent), "/model/m/invoke-with-response-stream")
    else:
        entry = await recorded(core, converse_stream(converse_text(*texts)))
    body = entry.content.response.body
    assert has_right_checksums(body) and b"Canary" not in body + readable(body)
    assert reply_of(entry).message.text == f"Use {core.capture.caught_up_masker().token(KEY)}."


@pytest.mark.parametrize(
    ("response", "tokens"),
    [
        ({"generation": "Four", "prompt_token_count": 9, "generation_token_count": 2}, (9, 2)),
        ({"inputTextTokenCount": 9, "results": [{"outputText": "Four", "tokenCount": 2}]}, (9, 2)),
        ({"outputs": [{"text": "Four", "stop_reason": "stop"}]}, (30, 4)),
        ({"generations": [{"text": "Four", "finish_reason": "COMPLETE"}]}, (30, 4)),
        ({"choices": [{"text": "Four", "stop_reason": "stop"}]}, (30, 4)),
        ({"type": "message", "content": [{"type": "text", "text": "Four"}]}, (30, 4)),
    ],
    ids=["llama", "titan", "mistral", "command", "deepseek", "claude"],
)
async def test_invoke_reads_each_family_with_bedrocks_counts_where_it_has_none(
    core, response, tokens
):
    counts = [
        ("X-Amzn-Bedrock-Input-Token-Count", "30"),
        ("X-Amzn-Bedrock-Output-Token-Count", "4"),
    ]
    entry = await record_http(
        core,
        "http://127.0.0.1:9/model/arn%3Aaws%3Abedrock%3A%3A1%3Aprovisioned-model%2Fabc/invoke",
        method="POST",
        body=b'{"prompt": "How many?"}',
        response_headers=counts,
        response=json.dumps(response).encode(),
    )
    assert reply_of(entry).message.text == "Four"
    assert (entry.record.input_tokens, entry.record.output_tokens) == tokens

"""Every recorded exchange, read as the relay reads it."""

import gzip
import json
import zlib
from itertools import cycle

import pytest
import pytest_asyncio
import zstandard

from mellow.base import jsontext
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.dialects.conversation import Text, ToolResult
from tests.support.exchanges import FILES, HOSTED, load, texts_in_place
from tests.support.streams import dialect_at, read
from tests.support.traffic import record_http
from tests.support.upstream import Upstream

MODEL_CALLS = [file for file in FILES if dialect_at(load(file).path)]
STREAMS = [
    file for file in MODEL_CALLS if not load(file).content_type.startswith("application/json")
]
NOT_MODEL_CALLS = ("health", "models", "error-404", "anthropic-count-tokens")
NOT_OK_UNDER_200 = {
    "llama-server/chat-nonstream-tools-truncated": "truncated",
    "llama-server/chat-stream-tools-truncated": "truncated",
    "hosted/groq-tool-use-failed-error-streaming-0": "failed",
    "hosted/openrouter-stream-error-0": "failed",
}
# No installed SDK reads these rightly: the end of the text, the calls, and tokens in and out.
BEYOND_THE_SDKS = {
    "hosted/google-stream-0": ("The capital of France is Paris.\n", [], 13, 8),
    "hosted/google-streaming-tool-call-thought-signature-0": ("", ["get_country()"], 29, 212),
    "hosted/google-streaming-tool-call-thought-signature-1": ("Mexico City.", [], 257, 8),
    "hosted/mistral-thinking-part-iter-0": ("a safe crossing.", [], 10, 232),
    "hosted/odd-tool-calls-a-0": ("", ["llm_version()"], 57, 17),
}
needs_hosted = pytest.mark.skipif(
    not HOSTED.is_dir(), reason="../shared/exchanges/hosted is absent"
)


def name_of(file):
    return f"{file.parent.name}/{file.stem}"


def each(files):
    return pytest.mark.parametrize("file", files, ids=name_of)


def reply_to(exchange, *chunks):
    return read(exchange.path, *chunks or [exchange.response], content_type=exchange.content_type)


async def test_each_becomes_a_record_of_the_right_kind_and_outcome(core):
    found, expected = {}, {}
    for file in FILES:
        exchange, name = load(file), name_of(file)
        entry = await record_http(
            core,
            f"http://127.0.0.1:9{exchange.path}",
            method=exchange.method,
            body=exchange.request,
            status=exchange.status,
            response_headers=[("Content-Type", exchange.content_type)],
            response=exchange.response,
            provider="local",
        )
        found[name] = entry.record.kind, entry.record.outcome
        outcome = NOT_OK_UNDER_200.get(name, "ok") if exchange.status == 200 else "failed"
        expected[name] = "http" if file.stem in NOT_MODEL_CALLS else "model", outcome
    assert found == expected


async def test_each_gives_the_same_record_compressed_and_in_pieces(core):
    async def recorded(exchange, encoding, encode, pieces):
        headers = [("Content-Type", exchange.content_type), ("Content-Encoding", encoding)]
        url, body = f"http://127.0.0.1:9{exchange.path}", encode(exchange.response)
        request = Request(exchange.method, url, headers[1:], encode(exchange.request))
        copy = await core.capture.exchange(Context("cli"), request, provider="local")
        copy.respond(exchange.status, headers)
        size = len(body) // pieces + 1
        for at in range(0, len(body), size):
            copy.feed(body[at : at + size])
        record, content = copy.finish()
        timeless = record._replace(id="", started_us=0, duration_us=0, first_token_us=0)
        return timeless, content.request.body, content.response.body

    encodings = {"gzip": gzip.compress, "zstd": zstandard.compress, "deflate": zlib.compress}
    for file, encoding in zip(FILES, cycle(encodings)):
        exchange = load(file)
        plain = await recorded(exchange, "identity", bytes, 1)
        assert await recorded(exchange, encoding, encodings[encoding], 97) == plain, name_of(file)


@each(STREAMS)
def test_a_stream_reads_the_same_however_it_is_cut(file):
    exchange = load(file)
    body, whole = exchange.response, reply_to(exchange)
    assert reply_to(exchange, *(body[at : at + 1] for at in range(len(body)))) == whole
    for at in range(1, len(body), len(body) // 12):
        assert reply_to(exchange, body[:at], body[at:]) == whole


@each(STREAMS)
def test_a_stream_that_stops_early_gives_the_start_of_the_answer(file):
    exchange = load(file)
    body, whole = exchange.response, reply_to(exchange).message
    for length in range(1, len(body), len(body) // 12):
        reply = reply_to(exchange, body[:length])
        assert whole.text.startswith(reply.message.text)
        assert whole.reasoning.startswith(reply.message.reasoning)
        assert not reply.complete or reply.message == whole


@each(
    [
        file
        for file in MODEL_CALLS
        if "error" not in file.stem or (load(file).status == 200 and "missing" not in file.stem)
    ]
)
def test_each_text_of_a_request_is_where_its_path_says(file):
    exchange = load(file)
    document = json.loads(exchange.request)
    conversation = dialect_at(exchange.path).read_request(document)
    parts = [part for message in conversation.messages for part in message.parts]
    texts = [part.text for part in parts if isinstance(part, Text | ToolResult)]
    assert texts and texts_in_place(conversation, document) == texts


@needs_hosted
@pytest.mark.parametrize("name", BEYOND_THE_SDKS)
def test_streams_that_no_sdk_here_can_judge(name):
    ending, calls, *tokens = BEYOND_THE_SDKS[name]
    reply = reply_to(load(HOSTED.parent / f"{name}.json"))
    assert reply.message.text.endswith(ending)
    assert list(map(str, reply.message.tool_calls)) == calls
    assert [reply.usage.input_tokens, reply.usage.output_tokens] == tokens


@needs_hosted
def test_code_that_anthropic_ran_is_not_a_call_for_the_client():
    message = reply_to(load(HOSTED / "anthropic-code-execution-tool-stream-0.json")).message
    assert [call.name for call in message.server_tool_calls] == ["bash_code_execution"]
    assert message.tool_calls == []


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def served_sdks():
    # Imported late, since the SDKs take seconds to load and the fast tests do without them.
    from tests.dialects.sdk_readings import Sdks

    async with Upstream() as upstream:
        sdks = Sdks(upstream.url)
        yield upstream, sdks
        await sdks.close()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
@pytest.mark.asyncio(loop_scope="module")
@each([file for file in MODEL_CALLS if name_of(file) not in BEYOND_THE_SDKS])
async def test_the_official_sdk_reads_the_same(served_sdks, file):
    from tests.dialects.sdk_readings import ERRORS

    (upstream, sdks), exchange = served_sdks, load(file)
    headers = {"Content-Type": exchange.content_type}
    upstream.answer = lambda call: call.reply(exchange.response, exchange.status, headers)
    reply = reply_to(exchange)
    try:
        reading = await sdks.read(exchange.path, file in STREAMS)
    except ERRORS as error:
        reported = jsontext.mapping(error.body)
        assert reply.error.startswith(reported.get("error", reported)["message"])
    else:
        calls = tuple((c.id, c.name, c.parsed_arguments()) for c in reply.message.tool_calls)
        tokens = reply.usage.input_tokens, reply.usage.output_tokens
        assert (reply.message.text, calls, *tokens) == reading
        assert reply.error is None

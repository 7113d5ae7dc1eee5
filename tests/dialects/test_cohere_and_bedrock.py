"""What is particular to Cohere, Bedrock and the embeddings of Gemini."""

import json

import pytest

from mellow.dialects.conversation import Citation
from mellow.dialects.prices import with_cost
from mellow.dialects.reading import conversation_of, reply_of
from mellow.dialects.request_editing import ModelRequest
from tests.support.streams import dialect_at, read_whole
from tests.support.traffic import record_http
from tests.support.waiting import logged

LOCAL = "http://127.0.0.1:9"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model"


async def post(core, url, request, response):
    """Records a call. Nothing is sent."""
    bodies = {"body": json.dumps(request).encode(), "response": json.dumps(response).encode()}
    return await record_http(core, url, method="POST", **bodies)


async def test_coheres_first_api_is_one_trace_though_its_newest_message_stands_apart(core):
    call = {"name": "get_stock", "parameters": {"sku": "A"}}
    results = [{"call": call, "outputs": [{"units": 42}]}]
    answer = "There are 42 units of A in stock, all of them in the main warehouse."
    history = [
        {"role": "USER", "message": "How many?"},
        {"role": "CHATBOT", "message": "Let me look.", "tool_calls": [call]},
        {"role": "TOOL", "tool_results": results},
        {"role": "CHATBOT", "message": answer},
    ]
    for request, response in [
        ({"message": "How many?"}, {"text": "Let me look.", "tool_calls": [call]}),
        (
            {"message": "", "chat_history": history[:2], "tool_results": results},
            {"text": answer},
        ),
        ({"message": "Thanks", "chat_history": history}, {"text": "Bye"}),
    ]:
        await post(core, f"{LOCAL}/v1/chat", {"model": "smol", **request}, response)
    records = [entry.record for entry in await logged(core, 3)]
    assert len({record.trace_id for record in records}) == 1
    assert [record.gist for record in records if record.kind == "tool"] == ['{"units":42}']
    assert records[-1].question == "Thanks"


def test_coheres_plan_documents_and_citations_are_read():
    document = {"type": "document", "document": {"data": {"units": 42}}}
    messages = [
        {"role": "assistant", "tool_plan": "I will look."},
        {"role": "tool", "tool_call_id": "a", "content": [document]},
    ]
    plan, result = dialect_at("/v2/chat").read_request({"messages": messages}).messages
    assert (plan.reasoning, result.tool_results[0].text) == ("I will look.", '{"units":42}')

    source = {"id": "doc:0", "document": {"title": "Stock", "snippet": "42 left"}}
    message = {"content": [{"type": "text", "text": "42"}], "citations": [{"sources": [source]}]}
    reply = read_whole("/v2/chat", {"message": message})
    assert reply.message.citations == [Citation("Stock", "", "42 left")]


async def test_cohere_is_priced_by_its_billed_tokens_and_counted_by_all(core):
    async def cost_with(tokens):
        usage = {"billed_units": {"input_tokens": 1e6, "output_tokens": 0}, "tokens": tokens}
        request = {"model": "command-a-03-2025", "messages": []}
        entry = await post(core, "https://api.cohere.com/v2/chat", request, {"usage": usage})
        assert entry.record.input_tokens == tokens["input_tokens"]
        return with_cost(entry, {}).record.cost

    assert await cost_with({"input_tokens": 10**6}) == await cost_with({"input_tokens": 10**7}) > 0


async def test_bedrock_is_priced_by_the_region_in_the_models_id_also_within_an_arn(core):
    async def cost_of(model):
        response = {"stopReason": "end_turn", "usage": {"inputTokens": 1000, "outputTokens": 0}}
        entry = await post(core, f"{BEDROCK}/{model}/converse", {"messages": []}, response)
        return with_cost(entry, {}).record.cost

    model = "anthropic.claude-sonnet-4-5-20250929-v1%3A0"
    arn = "arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Ainference-profile%2F"
    assert await cost_of(f"global.{model}") == pytest.approx(0.003)
    assert await cost_of(f"us.{model}") == await cost_of(f"{arn}us.{model}") > 0.003


def test_claude_behind_an_arn_gets_a_system_prompt_in_its_own_form():
    path = "/model/arn%3Aaws%3Abedrock%3A%3A1%3Aprovisioned-model%2Fabc/invoke"
    body = {"anthropic_version": "1", "messages": [{"role": "user", "content": "Hi"}]}
    request = ModelRequest(dialect_at(path), LOCAL + path, (), body)
    request.set_instructions("Be brief.")
    assert (body["system"], len(body["messages"])) == ("Be brief.", 1)


@pytest.mark.parametrize(
    ("action", "given", "response"),
    [
        ("embedContent", {"content": {"parts": [{"text": "Hi"}]}}, {"embedding": {"values": [1]}}),
        (
            "batchEmbedContents",
            {"requests": [{"content": {"parts": [{"text": "Hi"}]}}]},
            {"embeddings": [{"values": [1]}]},
        ),
        ("predict", {"instances": [{"content": "Hi"}]}, {"predictions": [{"embeddings": {}}]}),
    ],
)
async def test_geminis_embeddings_are_read(core, action, given, response):
    entry = await post(core, f"{LOCAL}/v1/models/embedder:{action}", given, response)
    assert (entry.record.kind, entry.record.model) == ("model", "embedder")
    assert [message.text for message in conversation_of(entry).messages] == ["Hi"]
    assert list(map(str, reply_of(entry).message.attachments)) == ["1 vector"]

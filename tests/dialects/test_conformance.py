"""Runs every dialect through every feature that depends on a provider's JSON.

Each dialect tells the same story in `samples/MODULE.json`, which
docs/internals/adding-a-dialect.md describes. The samples are written by hand.
"""

import json
import pkgutil
from importlib import import_module
from pathlib import Path

import pytest

import mellow.dialects
from mellow.analysis.diff.records import compare
from mellow.analysis.diff.turns import compare_turns, previous_turn
from mellow.analysis.scores.board import Scorer
from mellow.base.jsonedit import read_value
from mellow.base.records import new_trace_id
from mellow.capture.context import Context
from mellow.capture.events.types import Breakpoint
from mellow.capture.exchange import Request
from mellow.dialects import registry
from mellow.dialects.conversation import Text, ToolResult
from mellow.dialects.dialect import Dialect
from mellow.dialects.framing import framer_for
from mellow.dialects.reading import ReplyReader, conversation_of, reply_of
from mellow.dialects.request_editing import ModelRequest, instructions_of
from mellow.dialects.search_text import COMMON_KEYS
from mellow.replay.breakpoints.messages import Held
from mellow.replay.breakpoints.session import Hold
from mellow.replay.fork.from_replay import continue_from
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.fields.listing import content_fields
from mellow.replay.pingmate.fields.pages import MESSAGES, TOOLS, additions_on, pages_of
from mellow.store.database import prepare
from mellow.store.filters.parser import parse_filter
from mellow.store.read.reader import LogReader
from mellow.store.write.writer import LogWriter
from tests.analysis.findings.program import Program
from tests.dialects import toy
from tests.dialects.test_odd_json import ODD_VALUES, assert_survived, assert_well_typed, spoiled
from tests.support.aws_streams import converse_stream, invoke_stream
from tests.support.logs import summaries
from tests.support.traffic import JSON, record_http
from tests.support.waiting import logged

SAMPLES = Path(__file__).with_name("samples")
HOST = "http://127.0.0.1:9"

# The story. The model is `smol`, the limit is 77 tokens, and each call takes 12 and gives 5.
SYSTEM = "You keep the stockroom."
DESCRIPTION = "Counts a product."
QUESTION = "How many AB-100 are left?"
ASIDE = "Let me look."
CALL = 'get_stock(sku="AB-100")'
CALL_ID = "call7"
RESULT = "42 units"
ANSWER = "There are 42."


def module_name(dialect):
    return type(dialect).__module__.rpartition(".")[2]


class Samples:
    """One dialect's samples, and the requests that follow from them."""

    def __init__(self, dialect):
        file = SAMPLES / f"{module_name(dialect)}.json"
        if not file.exists():
            pytest.fail(f"{dialect.name} has no samples. Write tests/dialects/samples/{file.name}.")
        self.dialect = dialect
        self._text = file.read_text(encoding="utf-8-sig")

    def __getitem__(self, key):
        return json.loads(self._text)[key]

    @property
    def url(self):
        return HOST + self["path"]

    @property
    def history(self):
        return self.dialect.unwrapped(self["request"])[self.dialect.history_key]

    @property
    def question_index(self):
        return next(at for at, item in enumerate(self.history) if QUESTION in json.dumps(item))

    @property
    def first_request(self):
        """The request as it was before the model asked for the tool."""
        return self.with_history(self.history[: self.question_index + 1])

    def with_history(self, history):
        return self.with_members(self["request"], {self.dialect.history_key: history})

    def with_members(self, request, members):
        envelope = self.dialect.envelope_key
        if envelope:
            return request | {envelope: request[envelope] | members}
        return request | members

    @property
    def stream_body(self):
        stream = self["stream"]
        if "chunks" in stream:
            return "".join(stream["chunks"]).encode()
        if stream["path"].endswith("converse-stream"):
            return converse_stream(stream["events"])
        return invoke_stream(stream["events"])

    def exchange(self, request, response):
        """Arguments for `record_http`."""
        bodies = {"body": encoded(request), "response": encoded(response)}
        return {"url": self.url, "method": "POST", "headers": JSON, **bodies}

    def first_exchange(self, is_streamed=False):
        """The question, and the answer that asks for the tool."""
        exchange = self.exchange(self.first_request, self["call_response"])
        if not is_streamed:
            return exchange
        stream = self["stream"]
        return exchange | {
            "url": HOST + stream["path"],
            "body": encoded(self.first_request | stream["request_members"]),
            "response": self.stream_body,
            "response_headers": [("Content-Type", stream["content_type"])],
        }

    def second_exchange(self, request=None):
        """The tool's result, and the final answer."""
        return self.exchange(request or self["request"], self["answer_response"])

    def draft(self, request=None):
        return Draft("POST", self.url, JSON, encoded(request or self["request"]))


def recognised(samples):
    """Fails at once, with the reason, if the sample calls would not count as the dialect's."""
    dialect = samples.dialect
    paths = [samples["path"]]
    if dialect.is_chat:
        paths.append(samples["stream"]["path"])
    for path in paths:
        if not dialect.match(path):
            pytest.fail(f"{dialect.name}'s path_pattern does not match {path}.", pytrace=False)
        chosen = registry.dialect_for("POST", HOST + path)
        if chosen is not dialect:
            pytest.fail(
                f"{chosen.name} comes first in registry.py and takes {path}.", pytrace=False
            )
        if not (dialect.model_in(path) or samples["request"].get(dialect.model_key)):
            pytest.fail(
                f"The call names no model, so it is plain HTTP: the request has no key "
                f"{dialect.model_key!r}. Set model_key, or put a group in path_pattern.",
                pytrace=False,
            )
    return samples


def encoded(document):
    return json.dumps(document).encode()


def changed(document, old, new):
    """A copy of a sample with one of the story's texts replaced."""
    text = json.dumps(document)
    assert old in text, f"The sample must hold {old!r}."
    return json.loads(text.replace(old, json.dumps(new)[1:-1]))


def gist(message):
    return message.text, [str(call) for call in message.tool_calls]


@pytest.fixture(autouse=True)
def toy_is_registered():
    registry.DIALECTS.append(toy.DIALECT)
    registry.dialect_for.cache_clear()
    yield
    registry.DIALECTS.remove(toy.DIALECT)
    registry.dialect_for.cache_clear()


EVERY_DIALECT = [*registry.DIALECTS, toy.DIALECT]


@pytest.fixture(params=EVERY_DIALECT, ids=module_name)
def samples(request, toy_is_registered):
    return recognised(Samples(request.param))


@pytest.fixture(params=[dialect for dialect in EVERY_DIALECT if dialect.is_chat], ids=module_name)
def chat(request, toy_is_registered):
    """The samples of a dialect whose responses are messages."""
    return recognised(Samples(request.param))


@pytest.fixture
async def program(home):
    await prepare(home.log_file)
    async with LogWriter.open(home.log_file) as writer, LogReader.open(home.log_file) as log:
        yield Program(log, writer)


either_way = pytest.mark.parametrize("is_streamed", [False, True], ids=["whole", "streamed"])


# The registry


def test_every_dialect_in_the_package_is_registered():
    for found in pkgutil.iter_modules(mellow.dialects.__path__):
        module = import_module(f"mellow.dialects.{found.name}")
        if hasattr(module, "DIALECT"):
            assert module.DIALECT in registry.DIALECTS, f"Add {found.name!r} to registry.py."


def test_a_dialect_that_leaves_out_a_member_cannot_be_made():
    members = {name: value for name, value in vars(toy.Toy).items() if not name.startswith("_")}
    for name in members.keys() - {"model_key", "transport_keys", "success_flag"}:
        lacking = type("Lacking", (Dialect,), {k: v for k, v in members.items() if k != name})
        with pytest.raises(TypeError, match=name):
            lacking()


def test_a_dialect_without_samples_fails():
    with pytest.raises(pytest.fail.Exception, match="has no samples"):
        Samples(type("Unsampled", (toy.Toy,), {"__module__": "unsampled"})())


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ({"path_pattern": "/elsewhere"}, "does not match /toy/talk"),
        ({"model_key": "model"}, "has no key 'model'"),
    ],
)
def test_a_call_that_is_not_recognised_fails_with_the_reason(monkeypatch, members, reason):
    for name, value in members.items():
        monkeypatch.setattr(toy.Toy, name, value)
    with pytest.raises(pytest.fail.Exception, match=reason):
        recognised(Samples(toy.DIALECT))


def test_a_path_that_another_dialect_takes_fails_with_its_name():
    with pytest.raises(pytest.fail.Exception, match="Toy comes first"):
        recognised(Samples(toy.Toy()))


def test_the_dialects_of_existing_logs_are_indexed_by_the_same_keys():
    """The index can forget a record only if it is given the very same text again."""
    released = ("openai_chat", "openai_responses", "anthropic", "ollama", "gemini", "embeddings")
    for name in released:
        assert import_module(f"mellow.dialects.{name}").DIALECT.search_keys == COMMON_KEYS


# Recording


async def test_a_call_is_recorded_as_a_model_call(core, samples):
    entry = await record_http(core, **samples.second_exchange())
    record = entry.record
    assert registry.dialect_of(record) is samples.dialect
    assert (record.kind, record.model, record.outcome) == ("model", "smol", "ok")
    assert record.input_tokens == 12
    assert QUESTION in [message.text for message in conversation_of(entry).messages]


@either_way
async def test_an_answer_is_read_with_its_text_calls_and_counts(core, chat, is_streamed):
    entry = await record_http(core, **chat.first_exchange(is_streamed))
    reply = reply_of(entry)
    assert gist(reply.message) == (ASIDE, [CALL])
    assert (reply.complete, reply.ending) == (True, "finished")
    record = entry.record
    assert (record.outcome, record.tool) == ("ok", "get_stock")
    assert (record.input_tokens, record.output_tokens) == (12, 5)


def test_a_request_reads_as_the_story(chat):
    conversation = chat.dialect.read_request(chat["request"])
    system, question, answer, result = conversation.messages
    assert (system.role, system.text) == ("system", SYSTEM)
    assert (question.role, question.text) == ("user", QUESTION)
    assert (answer.role, gist(answer)) == ("assistant", (ASIDE, [CALL]))
    assert (result.role, [one.text for one in result.tool_results]) == ("tool", [RESULT])
    [tool] = conversation.tools
    assert (tool.name, tool.description) == ("get_stock", DESCRIPTION)
    assert tool.schema["required"] == ["sku"]


def test_the_model_is_no_parameter_and_asking_for_a_stream_is_transport(chat):
    dialect = chat.dialect
    assert dialect.model_key not in dialect.read_request(chat["request"]).parameters
    assert chat["stream"]["request_members"].keys() <= set(dialect.transport_keys)


def test_each_text_has_the_path_at_which_it_stands(samples):
    body = encoded(samples["request"])
    for message in samples.dialect.read_request(samples["request"]).messages:
        for part in message.parts:
            if isinstance(part, Text | ToolResult):
                assert read_value(body, part.path) == encoded(part.text)


def test_no_odd_value_in_a_request_raises(samples):
    dialect = samples.dialect
    for request in spoiled(samples["request"], ODD_VALUES):
        for message in dialect.read_request(request).messages:
            assert_well_typed(message)
        assert isinstance(dialect.token_limit(request), int | None)
        assert isinstance(dialect.forces_tool_call(request), bool)
        assert all(isinstance(tool.name, str) for tool in dialect.declared_tools(request))


def test_no_odd_value_in_a_response_raises(samples):
    key = "call_response" if samples.dialect.is_chat else "answer_response"
    for response in spoiled(samples[key], ODD_VALUES):
        assembler = samples.dialect.assembler()
        assembler.add_whole(response)
        assert_survived(assembler.reply())


def test_no_odd_value_in_a_stream_raises(chat):
    stream = chat["stream"]
    frames = framer_for(stream["content_type"]).feed(chat.stream_body)
    events = [json.loads(frame.data) for frame in frames if frame.data.startswith(b"{")]
    for odd_events in spoiled(events, ODD_VALUES):
        assembler = chat.dialect.assembler()
        for event in odd_events:
            if isinstance(event, dict):
                assembler.add_event(event)
        assert_survived(assembler.reply())


# Masking


async def test_a_password_is_masked_if_the_user_wrote_it_and_not_if_the_model_did(core, chat):
    by_model = changed(chat["request"], ASIDE, 'login(password="SecurePass123!")')
    entry = await record_http(core, **chat.second_exchange(by_model))
    assert b"SecurePass123!" in entry.content.request.body

    by_user = changed(chat["request"], QUESTION, 'login(password="swordfish")')
    entry = await record_http(core, **chat.second_exchange(by_user))
    assert b"swordfish" not in entry.content.request.body


# Search


async def test_a_prompt_is_found_by_its_words(core, samples):
    await record_http(core, **samples.second_exchange())
    await logged(core)
    assert await summaries(core.log, '"are left"')


async def test_all_that_was_said_is_found_and_ids_are_not(core, chat):
    await record_http(core, **chat.second_exchange())
    await logged(core)
    for words in (SYSTEM, ASIDE, "sku", RESULT, ANSWER):
        assert await summaries(core.log, f'kind:model "{words}"'), words
    assert not await summaries(core.log, CALL_ID)


def test_a_messages_role_is_not_among_its_words(chat):
    question = chat.history[chat.question_index]
    assert chat.dialect.search_text(encoded(question)) == QUESTION


async def test_a_running_call_is_summarised_by_its_question_alone(core, chat):
    request = Request("POST", chat.url, JSON, encoded(chat.first_request))
    exchange = await core.capture.exchange(Context("gateway"), request)
    running = exchange.record
    exchange.finish()
    assert running.gist == QUESTION


# Traces and scores


@either_way
async def test_two_calls_become_one_trace_with_a_tool_step(core, chat, is_streamed):
    await record_http(core, **chat.first_exchange(is_streamed))
    await record_http(core, **chat.second_exchange())
    entries = await logged(core, 3)
    first, tool, second = sorted(entries, key=lambda entry: entry.record.seq)
    assert first.record.trace_id == tool.record.trace_id == second.record.trace_id
    assert (tool.record.kind, tool.record.tool, tool.record.outcome) == ("tool", "get_stock", "ok")
    assert tool.content.response.body.decode() == RESULT
    assert (await previous_turn(core.log, second)).record.id == first.record.id


async def test_scores_check_a_call_against_the_tool_that_was_offered(core, chat):
    await record_http(core, **chat.first_exchange())
    await record_http(core, **chat.second_exchange())
    await logged(core, 3)
    [tool] = (await Scorer(core.log, parse_filter("")).refresh()).tools
    parameters = tool.parameters
    assert (parameters.first_tries, parameters.valid, parameters.unoffered) == (1, 1, 0)


# The editor


def field_with(draft, text):
    [field] = [one for one in content_fields(draft) if one.text == text]
    return field


def added(draft, title, text):
    [addition] = [one for one in additions_on(MESSAGES, draft, None) if one.title == title]
    return addition.add(draft, text)


def test_the_editor_changes_one_text_and_nothing_else(samples):
    draft = samples.draft()
    texts = [SYSTEM, QUESTION, ASIDE, RESULT] if samples.dialect.is_chat else [QUESTION]
    for text in texts:
        edited = field_with(draft, text).write(draft, "New")
        assert json.loads(edited.body) == changed(samples["request"], text, "New")


def test_the_editor_changes_the_model_where_the_request_names_it(samples):
    if samples.dialect.model_in(samples.url):
        pytest.skip("This API names the model in the URL.")
    draft = samples.draft()
    [field] = [one for one in content_fields(draft) if "smol" in one.text and one.key != "body"]
    assert json.loads(field.write(draft, "big").body) == changed(samples["request"], "smol", "big")


def test_the_editor_shows_a_tool_call(chat):
    assert CALL in [field.summary for field in content_fields(chat.draft())]


def test_the_editor_adds_messages_as_the_provider_writes_them(chat):
    draft = added(chat.draft(), "Message: assistant", ANSWER)
    draft = added(draft, "Message: user", QUESTION)
    *_, answer, question = chat.dialect.unwrapped(json.loads(draft.body))[chat.dialect.history_key]
    assert question == chat.history[chat.question_index]
    message = chat.dialect.read_message(answer)
    assert (message.role, message.text) == ("assistant", ANSWER)


def test_the_editor_describes_copies_and_removes_a_tool(chat):
    draft = chat.draft()
    if b'"description"' not in draft.body:
        pytest.skip("The editor offers this API's tools only as JSON.")
    [description] = [one for one in pages_of(draft)[TOOLS] if one.text == DESCRIPTION]
    edited = description.write(draft, "New")
    assert json.loads(edited.body) == changed(chat["request"], DESCRIPTION, "New")
    tools = added(draft, "Tool", "get_price").conversation().tools
    assert [tool.name for tool in tools] == ["get_stock", "get_price"]
    without = description.remove(draft).conversation()
    assert (list(without.tools), without.messages) == ([], draft.conversation().messages)


def test_the_editor_removes_and_adds_a_system_prompt(chat):
    draft = field_with(chat.draft(), SYSTEM).remove(chat.draft())
    assert SYSTEM.encode() not in draft.body
    first = added(draft, "System prompt", "Be brief.").conversation().messages[0]
    assert (first.role, first.text) == ("system", "Be brief.")


# Reruns


def model_request(chat):
    return ModelRequest(chat.dialect, chat.url, JSON, chat["request"])


def test_a_rerun_changes_the_model_in_the_url_or_the_body(chat):
    request = model_request(chat)
    request.set_model("big-v1:0")
    assert request.model == "big-v1:0"
    assert "smol" not in request.url + json.dumps(request.body)


def test_a_rerun_changes_removes_and_adds_the_instructions(chat):
    request = model_request(chat)
    request.set_instructions("New")
    assert request.body == changed(chat["request"], SYSTEM, "New")
    request.set_instructions("")
    assert request.conversation.messages[0].text == QUESTION
    request.set_instructions("Be brief.")
    assert instructions_of(request.conversation) == "Be brief."


def test_a_rerun_changes_a_result_and_a_parameter_and_removes_a_tool(chat):
    request = model_request(chat)
    request.set_result(request.conversation.messages[-1].tool_results, "7 units")
    assert request.body == changed(chat["request"], RESULT, "7 units")
    request.set_parameters({"seed": 3})
    assert read_value(encoded(request.body), (*chat.dialect.root, "seed")) == b"3"
    request.remove_tool("get_stock")
    assert chat.dialect.tools_path[0] not in chat.dialect.unwrapped(request.body)


# Why


async def test_why_finds_nothing_in_a_run_that_went_well(program, chat):
    program.http(**chat.first_exchange())
    program.http(**chat.second_exchange())
    program.ends()
    assert await program.rules() == []


async def test_why_names_the_token_limit_that_cut_an_answer_off(program, chat):
    program.http(**chat.exchange(chat["request"], chat["cut_off_response"]))
    program.ends()
    [finding] = await program.findings()
    [record] = finding.records
    assert registry.hit_token_limit(record)
    assert chat.dialect.token_limit(chat["request"]) == 77
    assert (record.outcome, finding.rule, "77" in finding.title) == ("ok", "cut-off-answer", True)


async def test_why_finds_an_empty_answer(program, chat):
    response = changed(chat["answer_response"], ANSWER, "")
    program.http(**chat.exchange(chat.first_request, response), output_tokens=1)
    program.ends()
    assert await program.rules() == ["empty-answer"]


async def test_why_finds_a_tool_that_never_ran_unless_its_call_was_the_answer(program, chat):
    program.http(**chat.first_exchange())
    program.ends()
    assert await program.rules() == ["tool-never-ran"]

    if chat["forced_call"] is not None:
        program.begin()
        request = chat.with_members(chat.first_request, chat["forced_call"])
        program.http(**chat.exchange(request, chat["call_response"]))
        program.ends()
        assert await program.rules() == []


# The diff


@pytest.mark.parametrize("text", [SYSTEM, DESCRIPTION, QUESTION], ids=["system", "tool", "user"])
async def test_the_diff_names_what_changed_and_broke_the_cache(core, chat, text):
    before = await record_http(core, **chat.second_exchange())
    after = await record_http(core, **chat.second_exchange(changed(chat["request"], text, "New")))
    [change] = [change for change in compare(before, after).request if not change.noise]
    assert (change.before, change.after) == (text, "New")
    assert change.part == ("tool" if text == DESCRIPTION else "message")
    broken = compare_turns(before, after).prefix_break
    assert (broken.subject, broken.before) == (change.subject, text)


async def test_another_model_is_one_change_and_breaks_the_cache(core, chat):
    before = await record_http(core, **chat.second_exchange())
    exchange = chat.second_exchange()
    exchange["url"] = exchange["url"].replace("smol", "big")
    exchange["body"] = exchange["body"].replace(b"smol", b"big")
    after = await record_http(core, **exchange)
    assert after.record.model == "big"
    [change] = [change for change in compare(before, after).request if not change.noise]
    assert change.after == change.before.replace("smol", "big")
    assert compare_turns(before, after).prefix_break.subject == chat.dialect.model_key


async def test_the_diff_of_two_answers_is_their_text_and_not_their_counts(core, chat):
    before = await record_http(core, **chat.second_exchange())
    response = changed(chat["answer_response"], ANSWER, "None.")
    after = await record_http(core, **chat.exchange(chat["request"], response))
    [change] = compare(before, after).response
    assert (change.before, change.after) == (ANSWER, "None.")

    exchange = chat.second_exchange()
    exchange["response"] = exchange["response"].replace(b": 12", b": 13")
    assert compare(before, await record_http(core, **exchange)).is_same


async def test_a_longer_history_and_a_moved_marker_keep_the_cached_prefix(core, chat):
    history = chat.history[: chat.question_index + 1]
    assert (chat["marked_question"] is None) == (chat.dialect.cache_marker_key is None)
    history[-1] = chat["marked_question"] or history[-1]
    first = chat.exchange(chat.with_history(history), chat["call_response"])
    before = await record_http(core, **first)
    after = await record_http(core, **chat.second_exchange())
    assert compare_turns(before, after).prefix_break is None


async def test_reordered_keys_in_a_schema_break_the_cached_prefix(core, chat):
    before = await record_http(core, **chat.second_exchange())
    schema = conversation_of(before).tools[0].schema
    reordered = dict(reversed(schema.items()))
    exchange = chat.second_exchange()
    if encoded(schema) not in exchange["body"]:
        pytest.skip("This API has a notation of its own for schemas.")
    exchange["body"] = exchange["body"].replace(encoded(schema), encoded(reordered))
    after = await record_http(core, **exchange)
    assert compare_turns(before, after).prefix_break.subject == "tool get_stock"


# Breakpoints


def hold_of(entry, side):
    record, content = entry
    response = content.response if side == "response" else None
    breakpoint = Breakpoint(side, "")
    return Hold(
        Held(
            breakpoint=breakpoint,
            record=record,
            request=content.request,
            response=response,
            masks=[],
        )
    )


def released_reply(hold, chat, is_streamed):
    """The answer that the program gets, which must be whole and in the form that it asked for."""
    hold.release()
    response = hold.decision.result().response
    reader = ReplyReader(chat.dialect, dict(response.headers)["Content-Type"])
    reader.feed(response.body)
    reply = reader.close(response.body)
    assert (response.status, reader.is_stream) == (200, is_streamed)
    assert (reply.complete, reply.ending, reply.error) == (True, "finished", None)
    return reply.message


@either_way
async def test_a_held_request_is_answered_by_hand(core, chat, is_streamed):
    hold = hold_of(await record_http(core, **chat.first_exchange(is_streamed)), "request")
    hold.answer('Try "this" →', ['get_stock {"sku": "A"}', 'get_stock {"sku": "B"}'])
    calls = ['get_stock(sku="A")', 'get_stock(sku="B")']
    assert gist(released_reply(hold, chat, is_streamed)) == ('Try "this" →', calls)


@either_way
@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("text", "Wait.", ("Wait.", [CALL])),
        ("call 0", 'get_stock {"sku": "B"}', (ASIDE, ['get_stock(sku="B")'])),
        ("call 0", "", (ASIDE, [])),
    ],
    ids=["text", "call", "no call"],
)
async def test_a_held_response_is_edited(core, chat, is_streamed, key, text, expected):
    hold = hold_of(await record_http(core, **chat.first_exchange(is_streamed)), "response")
    hold.write(next(field for field in hold.fields() if field.key == key), text)
    assert gist(released_reply(hold, chat, is_streamed)) == expected


# Forks


async def forked_from_a_replay(core, chat, request):
    """The tool fetched RESULT. A replay of that fetch gets `7 units`."""
    run = {"source": "run", "trace_id": new_trace_id()}
    await record_http(core, **chat.first_exchange(), **run)
    fetch = await record_http(core, response=RESULT.encode(), **run)
    await record_http(core, **chat.second_exchange(request), **run)
    replay = await record_http(
        core, response=b"7 units", source="pingmate", replay_of=fetch.record.id
    )
    return await continue_from(core, replay.record)


async def test_a_fork_puts_a_replays_response_in_the_next_call(core, chat):
    draft, _ = await forked_from_a_replay(core, chat, chat["request"])
    assert json.loads(draft.body) == changed(chat["request"], RESULT, "7 units")


async def test_a_fork_clears_the_error_flag_of_the_result_that_it_replaces(core, chat):
    if chat["failed_result"] is None:
        pytest.skip("This API has no flag for a failed result.")
    failed = chat.with_history([*chat.history[:-1], chat["failed_result"]])
    assert chat.dialect.read_request(failed).messages[-1].tool_results[0].is_error
    draft, _ = await forked_from_a_replay(core, chat, failed)
    [result] = draft.conversation().messages[-1].tool_results
    assert (result.text, result.is_error) == ("7 units", False)


# Spellings that only one provider has


def gemini_in_snake_case():
    chat = Samples(import_module("mellow.dialects.gemini").DIALECT)
    for name, snake_case in {
        "systemInstruction": "system_instruction",
        "generationConfig": "generation_config",
        "maxOutputTokens": "max_output_tokens",
        "toolConfig": "tool_config",
        "functionCallingConfig": "function_calling_config",
    }.items():
        assert name in chat._text
        chat._text = chat._text.replace(name, snake_case)
    return chat


async def test_geminis_system_instruction_is_found_in_snake_case(core):
    await test_all_that_was_said_is_found_and_ids_are_not(core, gemini_in_snake_case())


async def test_geminis_forced_call_is_known_in_snake_case(program):
    chat = gemini_in_snake_case()
    await test_why_finds_a_tool_that_never_ran_unless_its_call_was_the_answer(program, chat)


async def test_geminis_token_limit_is_known_in_snake_case(program):
    await test_why_names_the_token_limit_that_cut_an_answer_off(program, gemini_in_snake_case())


@pytest.mark.parametrize("action", ["rawPredict", "streamRawPredict"])
def test_a_system_prompt_for_anthropic_on_vertex_goes_at_the_top_level(action):
    request = {"messages": [{"role": "user", "content": QUESTION}]}
    url = f"{HOST}/v1/projects/p/locations/l/publishers/anthropic/models/claude:{action}"
    draft = Draft("POST", url, JSON, encoded(request))
    assert json.loads(added(draft, "System prompt", SYSTEM).body) == request | {"system": SYSTEM}

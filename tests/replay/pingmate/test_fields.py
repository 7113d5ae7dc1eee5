import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.base.errors import UsageError
from mellow.base.jsonedit import insert_item, remove_value, write_value
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.fields.body import json_problem
from mellow.replay.pingmate.fields.listing import content_fields, likeliest_edit
from mellow.replay.pingmate.fields.messages import indented
from mellow.replay.pingmate.fields.pages import additions_on, field_at, pages_of

JSON = [("Content-Type", "application/json")]
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
)


def post(path, document):
    return Draft("POST", f"http://127.0.0.1:9{path}", JSON, json.dumps(document).encode())


def field(draft, label):
    return next(one for one in content_fields(draft) if one.label == label)


def add(draft, title, answer=""):
    additions = additions_on("", draft, None)
    return next(one for one in additions if one.title == title).add(draft, answer)


@given(st.lists(VALUES, min_size=1, max_size=4), st.data(), st.sampled_from([None, 2]))
def test_json_edits_agree_with_editing_the_parsed_value(items, data, indent):
    body = json.dumps({"é": items, "z": 1}, indent=indent, ensure_ascii=False).encode()
    at = data.draw(st.integers(0, len(items) - 1))
    before, after = items[:at], items[at + 1 :]

    assert json.loads(write_value(body, ("é", at), "7"))["é"] == [*before, 7, *after]
    assert json.loads(remove_value(body, ("é", at)))["é"] == [*before, *after]
    assert json.loads(insert_item(body, ("é",), at, "7"))["é"] == [*before, 7, items[at], *after]
    assert json.loads(remove_value(body, ("é",))) == {"z": 1}


@pytest.mark.parametrize(
    ("path", "request_body"),
    [
        ("/v1/chat/completions", {"model": "m", "messages": [{"role": "user", "content": "OLD"}]}),
        ("/api/generate", {"model": "m", "prompt": "OLD"}),
        ("/v1/responses", {"model": "m", "input": [{"role": "user", "content": "OLD"}]}),
        ("/v1beta/models/m:generateContent", {"contents": [{"parts": [{"text": "OLD"}]}]}),
        (
            "/v1/messages",
            {
                "model": "m",
                "messages": [
                    {"role": "user", "content": [{"type": "tool_result", "content": "OLD"}]}
                ],
            },
        ),
    ],
)
def test_the_newest_text_is_offered_and_only_it_changes(path, request_body):
    draft = post(path, request_body)
    newest = likeliest_edit(content_fields(draft))

    assert newest.text == "OLD"
    assert newest.write(draft, 'a "b"\n').body == draft.body.replace(b"OLD", rb"a \"b\"\n")


@pytest.mark.parametrize(
    ("path", "history"),
    [
        ("/v1/chat/completions", "messages"),
        ("/v1/messages", "messages"),
        ("/v1/responses", "input"),
        ("/v1beta/models/m:generateContent", "contents"),
    ],
)
def test_a_system_prompt_and_a_message_go_where_the_dialect_wants_them(path, history):
    draft = add(
        add(post(path, {"model": "m", history: []}), "Message: user", "U"), "System prompt", "S"
    )

    assert [(m.role, m.text) for m in draft.conversation().messages] == [
        ("system", "S"),
        ("user", "U"),
    ]


def test_editing_one_pair_leaves_the_spelling_of_the_others():
    draft = Draft(url="http://h/p?a=1+2&b=%7e&c")

    assert field(draft, "?a").text == "1 2"
    assert field(draft, "?c").write(draft, "x&y").url == "http://h/p?a=1+2&b=%7e&c=x%26y"
    assert field(draft, "?a").remove(draft).url == "http://h/p?b=%7e&c"


def test_fields_carry_over_between_json_a_form_and_multipart():
    draft = post("/x", {"a": "1 & 2", "b": "é"})
    for kind in ("form", "multipart", "json"):
        draft = field(draft, "body type").write(draft, kind)

    assert json.loads(draft.body) == {"a": "1 & 2", "b": "é"}


def test_a_missing_file_is_named(tmp_path):
    draft = Draft("PUT", "http://h", body=b"\0")

    with pytest.raises(UsageError, match="absent"):
        field(draft, "file").write(draft, str(tmp_path / "absent"))


def test_broken_json_is_flagged_with_its_place_but_a_reference_is_not():
    assert "line 1 column 7" in json_problem(Draft(headers=JSON, body=b'{"a": }'))
    assert json_problem(Draft(headers=JSON, body=b'{"a": {{count}}}')) is None


def test_one_of_several_blocks_is_dropped_alone():
    results = [{"type": "tool_result", "content": text} for text in ("first", "second")]
    draft = post("/v1/messages", {"model": "m", "messages": [{"role": "user", "content": results}]})

    draft = field(draft, "tool").remove(draft)
    assert json.loads(draft.body)["messages"][0]["content"] == results[1:]
    assert json.loads(field(draft, "tool").remove(draft).body)["messages"] == []


def test_a_query_parameter_is_not_added_behind_a_fragment():
    assert add(Draft(url="http://h/y#top"), "Query parameter", "z=1").url == "http://h/y?z=1"


@given(VALUES)
def test_indenting_changes_only_the_spacing(value):
    assert indented(json.dumps([value], separators=(",", ":"))) == json.dumps([value], indent=2)


TOOL = {"name": "stock", "description": "OLD"}


@pytest.mark.parametrize(
    ("path", "request_body"),
    [
        ("/v1/chat/completions", {"messages": [], "tools": [{"function": TOOL}]}),
        ("/v1/messages", {"messages": [], "tools": [TOOL]}),
        (
            "/v1beta/models/m:generateContent",
            {"contents": [], "tools": [{"functionDeclarations": [TOOL]}]},
        ),
    ],
)
def test_a_tool_can_be_reworded_copied_and_dropped(path, request_body):
    draft = post(path, {"model": "m", **request_body})
    pages = pages_of(draft)
    description, _ = pages["Tools"]

    assert pages["Params"] == []
    assert description.write(draft, "a\nb").body == draft.body.replace(b"OLD", rb"a\nb")
    assert [tool.name for tool in add(draft, "Tool", "more").conversation().tools] == [
        "stock",
        "more",
    ]
    assert "tools" not in json.loads(description.remove(draft).body)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/api/chat"])
def test_a_call_without_tools_gets_its_first(path):
    draft = post(path, {"model": "m", "messages": [{"role": "user", "content": "Hi"}]})

    assert [tool.name for tool in add(draft, "Tool", " stock ").conversation().tools] == ["stock"]


@pytest.mark.parametrize(
    ("place", "label"),
    [
        ((0, (), ""), "system"),
        ((2, (), ""), "assistant →"),
        ((None, ("messages", 0), ""), "user"),
        ((None, ("messages", 1, "content", 0, "input"), ""), "assistant →"),
        ((None, ("tools", 0, "description"), ""), "stock"),
        ((None, (), "two"), "system"),
    ],
)
def test_a_place_in_the_request_has_its_field(place, label):
    call = {"type": "tool_use", "id": "1", "name": "stock", "input": {}}
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [call]}]
    body = {"model": "m", "system": "One, two.", "messages": messages, "tools": [TOOL]}
    draft = post("/v1/messages", body)

    assert field_at(draft, pages_of(draft), *place).label == label

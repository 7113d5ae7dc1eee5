import gzip
import json
import random

import pytest

from mellow.base.errors import UsageError
from mellow.dialects.reading import conversation_of
from mellow.formats.verify import verify_log
from tests.support.outlines import model_calls, outline
from tests.support.paths import SHARED

CALL = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": '{"sku":"a"}'}}
CHAT = [
    {"role": "user", "content": "How many?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "12"},
    {"role": "assistant", "content": "Twelve."},
]
RUN = {"case": "count", "passed": False, "model": "m", "messages": CHAT}


async def test_a_transcript_is_a_labelled_trace_whose_missing_figures_are_unknown(
    imported, write_lines
):
    [trace], notes = await imported(write_lines("runs.jsonl", [RUN]))
    summary = trace.summary.as_json()
    assert (outline(trace), notes) == ("model >stock model", [])
    assert (summary["case"], summary["passed"], summary["title"]) == ("count", False, "How many?")
    assert [summary[name] for name in ("duration_ms", "tokens", "cost")] == [None] * 3
    assert {step.record.duration_us for step in trace.steps} == {None}


async def test_anthropics_form_keeps_its_system_prompt_tools_failures_and_images(
    core, imported, write_lines
):
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": "AA=="},
    }
    uses = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in ("look", "pay")]
    results = [
        {"type": "tool_result", "tool_use_id": "look", "content": [image]},
        {"type": "tool_result", "tool_use_id": "pay", "content": "Declined", "is_error": True},
    ]
    run = {
        "system": [{"type": "text", "text": "Be brief."}],
        "tools": [{"name": "pay", "input_schema": {"type": "object"}}],
        "messages": [
            {"role": "user", "content": "Pay"},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, *uses]},
            {"role": "user", "content": results},
            {"role": "assistant", "content": [{"type": "text", "text": "It failed."}]},
        ],
    }
    [trace], _ = await imported(write_lines("one.json", [run]))
    sent = conversation_of(await core.log.entry(model_calls(trace)[-1]))
    assert outline(trace) == "model >look >pay! model"
    assert (sent.messages[0].text, sent.messages[2].reasoning) == ("Be brief.", "Hm")
    assert sent.messages[3].parts[-1].media.data() == b"\0"
    assert [(tool.name, tool.schema) for tool in sent.tools] == [("pay", {"type": "object"})]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("list.json", json.dumps([RUN], indent=2).encode()),
        ("windows.JSON", json.dumps(RUN, indent=2).replace("\n", "\r\n").encode("utf-8-sig")),
        ("blank.jsonl", f"\n\n{json.dumps(RUN)}\r\n\r\n".encode()),
        ("packed.jsonl.gz", gzip.compress(json.dumps(RUN).encode())),
        ("bare.json", json.dumps(CHAT).encode()),
        ("bare.jsonl", "\n".join(map(json.dumps, CHAT)).encode()),
        ("case.json", json.dumps(RUN).replace('"assistant"', '"Assistant"').encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_each_way_to_save_it_gives_the_same_trace(imported, tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    [trace], notes = await imported(tmp_path / name)
    assert (outline(trace), notes) == ("model >stock model", [])


async def test_equal_trials_stay_apart_and_a_file_that_grew_adds_only_the_new(
    imported, write_lines
):
    short = RUN | {"messages": CHAT[:3]}
    await imported(write_lines("runs.jsonl", [short, RUN, RUN]))
    longer = RUN | {"messages": [*CHAT, *CHAT]}
    await imported(write_lines("runs.jsonl", [short, RUN, RUN, longer]))
    await imported(write_lines("one.json", [RUN | {"case": "other"}]))
    path = write_lines("one.json", [longer | {"case": "other"}])
    await imported(path)
    traces, _ = await imported(path)
    assert [len(model_calls(trace)) for trace in traces] == [1, 2, 2, 4, 4]
    assert outline(traces[0]) == "model >stock"


async def test_a_damaged_line_is_named_and_the_rest_is_kept(imported, write_lines):
    path = write_lines("runs.jsonl", [RUN, {"messages": "no"}, RUN | {"passed": "maybe"}, RUN])
    path.write_text("{oops\n" + path.read_text() + '{"messages": [')
    traces, notes = await imported(path)
    assert len(traces) == 2
    assert notes == [
        "Skipped line 1 of runs.jsonl: it is not valid JSON.",
        "Skipped line 3 of runs.jsonl: it has no list of messages.",
        "Skipped line 4 of runs.jsonl: its `passed` is not true, false or null.",
        "Skipped line 6 of runs.jsonl: it is cut off.",
    ]


async def test_secrets_are_masked(home, core, imported, write_lines):
    key = "sk-ant-api03-" + "Zq8xV2mK" * 6
    messages = [{"role": "user", "content": f"Use {key}"}, {"role": "assistant", "content": key}]
    [trace], _ = await imported(write_lines("run.json", [{"case": key, "messages": messages}]))
    entries = [await core.log.entry(step.record) for step in trace.steps]
    assert "__masked_" in trace.summary.title and key not in repr(entries)


async def test_any_shape_of_value_is_read_or_refused_in_words(core, imported, write_lines):
    odd = [None, 1, True, "", "\ud800", [], {}, [None], [{"type": "tool_use"}], {"role": 1}, 2**70]
    generator = random.Random(15)

    def damaged(value):
        if generator.random() < 0.08:
            return generator.choice(odd)
        if isinstance(value, dict):
            return {name: damaged(item) for name, item in value.items()}
        return list(map(damaged, value)) if isinstance(value, list) else value

    whole = RUN | {"system": "Be brief.", "tools": [{"name": "stock"}]}
    traces, notes = await imported(write_lines("runs.jsonl", [RUN, *map(damaged, [whole] * 150)]))
    assert len(traces) > 40 and all(note.startswith("Skipped") for note in notes)
    assert (await verify_log(core.log)).ok


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"", "empty"),
        (b"name,age,city\nA,1,B\n", "a table in CSV"),
        (b"PK\x03\x04\0", "a ZIP archive"),
        (json.dumps(RUN).encode("utf-16"), "text in UTF-16"),
        (b'{"info": {"schema": "https://schema.getpostman.com/v2.1.0"}}', "a Postman collection"),
        (b'[{"prompt": "a", "completion": "b"}]', "JSON with fields such as prompt, completion"),
        (b"Dear diary", "plain text"),
    ],
)
async def test_another_file_is_named_for_what_it_seems_to_be(imported, tmp_path, data, named):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(UsageError, match=f"seems to be {named}"):
        await imported(tmp_path / "file")


async def test_a_folder_without_conversations_says_so(imported, write_lines):
    with pytest.raises(UsageError, match=r"holds no transcript.*Left out 1 JSON file"):
        await imported(write_lines("package.json", [{"name": "x"}]).parent)


@pytest.mark.slow
@pytest.mark.skipif(not (SHARED / "runs").exists(), reason="The published runs are not here.")
async def test_published_runs_keep_their_verdicts(imported):
    traces, notes = await imported(SHARED / "runs" / "airline.jsonl.xz")
    assert (len(traces), notes) == (200, [])
    assert sum(trace.summary.labels.passed is False for trace in traces) == 116

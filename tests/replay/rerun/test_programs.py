import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

from mellow.analysis.traces import load_trace
from mellow.base.errors import UsageError
from mellow.base.records import Content, Entry, Payload, Record
from mellow.ingest.run.unattended import OUTPUT_BYTES
from mellow.replay.rerun import CannotRerun, RemoveTool, ReplaceText
from tests.support.aws import accepted_call, use_keys
from tests.support.command import mellow
from tests.support.refunds import of_kind, steps
from tests.support.settings import write_settings
from tests.support.upstream import Upstream
from tests.support.waiting import eventually


def system_prompts(shop):
    return [prompt["messages"][0]["content"] for prompt in shop.prompts]


async def recorded(core, rerunner, *command):
    await mellow("run", "--", *command)
    return await rerunner.run_of((await core.log.find("last")).trace_id)


async def test_new_instructions_reach_every_call_and_no_tool_request_is_repeated(core, shop, rerun):
    run, *_ = await shop.record(core)
    result = await rerun(run, {"instructions": "Be brief."})
    assert (result.outcome, result.status, result.output) == ("ok", 0, "done: refunded\n")
    assert (system_prompts(shop), shop.tool_requests) == (["Be brief."] * 3, [])
    new = await steps(core, result.trace_id)
    assert b"Be brief." in (await core.log.entry(of_kind(new, "model")[0])).content.request.body
    assert b"done: refunded" in (await core.log.entry(new[0])).content.response.body
    assert new[0].replay_of == run.id
    assert (await load_trace(core.log, result.trace_id)).summary.rerun == "fork"


async def test_earlier_steps_come_from_the_recording_and_cost_nothing(core, home, shop, rerunner):
    write_settings(home, "[prices.smol]\ninput = 1000\noutput = 0")
    calls = of_kind(await shop.record(core), "model")
    plan = await rerunner.plan(calls[2], {"parameters": '{"temperature": null, "seed": 1}'})
    assert (plan.cost, plan.folder) == (calls[2].cost, str(Path.cwd()))
    assert plan.command.endswith("'Refund 7'")
    new = of_kind(await steps(core, (await rerunner.run(plan)).trace_id), "model")
    assert [call.replay_of for call in new] == [calls[0].id, calls[1].id, None]
    assert [call.cost for call in new] == [0, 0, calls[2].cost] != [0, 0, 0]
    [prompt] = shop.prompts
    assert (prompt["seed"], "temperature" in prompt) == (1, False)


@pytest.mark.parametrize("kind", ["tool", "http"])
async def test_a_result_can_be_replaced_at_the_tool_or_at_its_request(core, shop, rerun, kind):
    step = of_kind(await shop.record(core), kind)[0]
    result = await rerun(step, {"result": "cancelled"})
    assert (result.output, len(shop.prompts), shop.tool_requests) == ("done: cancelled\n", 1, []), (
        result,
        result.misses,
    )


async def test_one_of_two_equal_local_calls_is_replaced_in_every_later_request(core, shop, rerun):
    turns = {2: [("note", {}), ("note", {})], 5: [("note", {})], 7: "done"}
    shop.model = lambda messages: turns[len(messages)]
    second = [step for step in await core_order(core, shop) if step.kind == "tool"][1]
    await rerun(second, {"result": "full"})
    results = [[m["content"] for m in p["messages"] if m["role"] == "tool"] for p in shop.prompts]
    assert results == [["noted", "full"], ["noted", "full", "noted"]]


async def core_order(core, shop):
    return sorted(await shop.record(core), key=lambda record: record.seq)


async def test_new_arguments_make_the_program_call_the_tool_with_them(core, shop, rerun):
    step = of_kind(await shop.record(core), "tool")[0]
    result = await rerun(step, {"arguments": '{"order": "8"}'})
    assert (result.outcome, shop.tool_requests) == ("ok", ["GET /orders/8"])


async def test_a_write_that_the_recording_lacks_blocks_the_run_unless_allowed(core, shop, rerun):
    run, *_ = await shop.record(core)
    result = await rerun(run, {"message": "Refund 8"})
    assert (result.outcome, result.blocked_by) == ("denied", f"POST {shop.upstream.url}/refund")
    assert shop.tool_requests == ["GET /orders/8"]
    result = await rerun(run, {"message": "Refund 8"}, live="url:refund")
    assert (result.is_blocked, shop.tool_requests[-1]) == (False, "POST /refund")


@pytest.mark.parametrize(("tool", "is_blocked"), [("get_order", False), ("refund", True)])
async def test_a_read_is_answered_twice_and_a_write_is_not(core, shop, rerun, tool, is_blocked):
    run, *_ = await shop.record(core)
    shop.model = lambda messages: [(tool, {"order": "7"})] if len(messages) < 6 else "done"
    assert ((await rerun(run)).is_blocked, shop.tool_requests) == (is_blocked, [])


def delegating(messages):
    if "colleague" in messages[0]["content"] or messages[1]["content"].startswith("Check"):
        return [("get_order", {"order": messages[1]["content"][-1]})] * (len(messages) < 3) or "ok"
    if len(messages) == 2:
        return [("delegate", {"task": "Check 1"}), ("delegate", {"task": "Check 2"})]
    return "done"


async def test_instructions_go_only_to_the_forked_conversation(core, shop, rerun):
    shop.model = delegating
    records = await shop.record(core)
    await rerun(records[0], {"instructions": "New."})
    changed = [p["messages"][1]["content"] for p in shop.prompts if "New." in str(p)]
    assert (changed, len(shop.prompts)) == (["Refund 7"] * 2, 6)
    shop.upstream.calls.clear()
    step = of_kind(records, "model")[1]
    task = json.loads((await core.log.entry(step)).content.request.body)["messages"][1]["content"]
    result = await rerun(step, {"instructions": "New."})
    changed = [p["messages"][1]["content"] for p in shop.prompts if "New." in str(p)]
    assert (result.outcome, changed, shop.tool_requests) == ("ok", [task] * 2, [])


async def test_a_paragraph_a_tool_and_part_of_a_result_can_be_taken_away(core, shop, rerun):
    run, *_ = await shop.record(core)
    edits = [
        ReplaceText("Never refund twice."),
        RemoveTool("note"),
        ReplaceText("ed", roles=["tool"]),
    ]
    assert (await rerun(run, edits=edits)).output == "done: refund\n"
    assert set(system_prompts(shop)) == {"You handle refunds.\n\n"}
    assert [tool["function"]["name"] for tool in shop.prompts[0]["tools"]] == [
        "get_order",
        "refund",
    ]


async def test_a_fork_of_a_fork_keeps_the_first_changes(core, shop, rerun):
    run, *_ = await shop.record(core)
    first = await rerun(run, {"instructions": "Be brief."})
    shop.upstream.calls.clear()
    last_call = of_kind(await steps(core, first.trace_id), "model")[-1]
    assert (await rerun(last_call, {"model": "big"})).outcome == "ok"
    assert [(p["model"], p["messages"][0]["content"]) for p in shop.prompts] == [
        ("big", "Be brief.")
    ]


async def test_a_model_of_another_provider_gets_its_own_key(core, home, shop, rerun, monkeypatch):
    run, *_ = await shop.record(core)
    async with Upstream() as other:
        other.answer = shop.upstream.answer
        monkeypatch.setenv("OTHER_KEY", "other-key-12345")
        write_settings(
            home, f'[providers.other]\nbase_url="{other.url}/v1"\napi_key_env="OTHER_KEY"'
        )
        assert (await rerun(run, {"model": "other/big"})).outcome == "ok"
    sent = {(call.json["model"], call.header("authorization")) for call in other.calls}
    assert (sent, shop.prompts) == ({("big", "Bearer other-key-12345")}, [])


async def test_many_run_at_once_each_with_the_whole_recording(core, shop, rerunner):
    plan = await rerunner.plan((await shop.record(core))[0])
    for _ in range(2):
        results = await asyncio.gather(*(rerunner.run(plan) for _ in range(4)))
        assert [result.output for result in results] == ["done: refunded\n"] * 4
    assert (len(shop.prompts), shop.tool_requests) == (24, [])


async def test_exact_arguments_come_back_and_a_secret_only_if_it_is_at_hand(
    core, rerunner, rerun, tmp_path, monkeypatch
):
    folder = tmp_path / "a 100% é"
    folder.mkdir()
    monkeypatch.chdir(folder)
    words = ["", "it's\n", "caf\udce9", "--password", "hunter2"]
    script = "import sys; open('seen', 'a').write(ascii(sys.argv[1:]) + sys.stdin.read())"
    run = await recorded(core, rerunner, sys.executable, "-c", script, *words)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="any environment variable"):
        await rerun(run)
    monkeypatch.setenv("ANYTHING", "hunter2")
    assert "hunter2" not in repr(await rerunner.plan(run))
    await rerun(run)
    assert (folder / "seen").read_text() == ascii(words) * 2


@pytest.mark.parametrize("way", ["time", "cancel"])
async def test_stopping_ends_the_program_and_its_children(core, rerunner, tmp_path, way):
    flag, pid_file = tmp_path / "again", tmp_path / "pid"
    script = f"""import os, subprocess
if os.path.exists({str(flag)!r}):
    child = subprocess.Popen(['sleep', '600'], start_new_session=True)
    open({str(pid_file)!r}, 'w').write(str(child.pid))
    child.wait()"""
    plan = await rerunner.plan(await recorded(core, rerunner, sys.executable, "-S", "-c", script))
    flag.touch()
    if way == "time":
        result = await rerunner.run(plan, seconds=0.01)
        assert (result.outcome, result.error) == ("failed", "Stopped after 0.01 s")
        return
    running = asyncio.create_task(rerunner.run(plan, trace_id="c" * 32))
    await eventually(lambda: pid_file.exists() and pid_file.read_text())
    running.cancel()
    await asyncio.wait([running])
    await eventually(lambda: not is_alive(int(pid_file.read_text())))
    assert (await steps(core, "c" * 32))[0].outcome == "cancelled"


def is_alive(pid):
    state = os.popen(f"ps -o stat= -p {pid}")
    with state:
        return state.read().strip()[:1] not in ("", "Z")


async def test_only_the_end_of_a_long_output_is_kept(core, rerunner, rerun):
    run = await recorded(core, rerunner, "seq", "100000")
    output = (await rerun(run)).output
    assert output.endswith("99999\n100000\n")
    assert len(output) <= OUTPUT_BYTES + 2


@pytest.mark.parametrize(("source", "why"), [("import", "imported"), ("gateway", "no command")])
async def test_no_command_is_started_from_a_file_or_the_gateway(core, rerunner, source, why):
    run = Record("a" * 16, 1, "run", source, "touch x", outcome="ok", trace_id="b" * 32)
    await core.recorder.record(Entry(run, Content(Payload(body=b"touch x"))))
    with pytest.raises(CannotRerun, match=why):
        await rerunner.plan(run)


async def test_a_format_1_run_starts_in_the_present_folder_and_says_so(core, rerunner):
    run = Record("a" * 16, 1, "run", "run", "echo", outcome="ok", trace_id="b" * 32)
    await core.recorder.record(Entry(run, Content(Payload(body=b"echo 'a  b'"))))
    plan = await rerunner.plan(run)
    assert (plan.folder, len(plan.notes)) == (str(Path.cwd()), 1)
    assert (await rerunner.run(plan)).output == "a  b\n"


async def test_an_edited_call_to_aws_is_signed_again(
    core, upstream, rerunner, rerun, monkeypatch, tmp_path
):
    use_keys(monkeypatch, tmp_path)
    message = {"role": "assistant", "content": [{"text": "Hi"}]}
    upstream.answer = lambda call: call.reply({"output": {"message": message}})
    program = f"""from botocore.session import Session
client = Session().create_client("bedrock-runtime", "eu-west-1", endpoint_url="{upstream.url}")
client.converse(modelId="a.b-v1:0", messages=[{{"role": "user", "content": [{{"text": "Hi"}}]}}])"""
    run = await recorded(core, rerunner, sys.executable, "-c", program)

    result = await rerun(run, {"instructions": "Be brief."})

    assert (result.outcome, upstream.calls[-1].json["system"]) == ("ok", [{"text": "Be brief."}])
    assert accepted_call(upstream) == ("eu-west-1", "bedrock")

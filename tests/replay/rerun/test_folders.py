"""Reruns of a program that edits files in its folder."""

import pytest

from tests.support.command import mellow
from tests.support.refunds import by_the_book


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


def writes(name, unless=None):
    def model(messages):
        if len(messages) == 2 and messages[0]["content"] != unless:
            return [("write_file", {"path": name, "text": "mended"})]
        return "Sorry"

    return model


@pytest.mark.parametrize("name", ["calc.py", "./my notes.txt", "FOLDER/é.py"])
async def test_nothing_starts_from_what_the_original_left(core, shop, folder, name):
    shop.model = writes(name.replace("FOLDER", str(folder)))
    await shop.record(core)

    for command in ("eval", "bisect"):
        refused = await mellow(command, "last", "--yes")
        assert refused.status == 2
        assert f"An earlier run changed {name.split('/')[-1]}, and" in refused.err
    assert shop.prompts == []
    assert "An earlier run changed" in (await mellow("fork", "last", "--yes")).err


async def test_a_reruns_changes_block_the_next_and_a_later_eval(core, shop, folder):
    shop.model = writes("calc.py", unless="You handle refunds.\n\nNever refund twice.")
    await shop.record(core, options=["--tag", "v1"])
    command = ("eval", "tag:v1", "--instructions", "New.", "--repeat", "3", "-j", "1", "--yes")

    [case] = (await mellow(*command, "--json")).json["cases"]

    assert [run["passed"] for run in case["after_runs"]] == [False, None, None]
    assert "An earlier run changed calc.py" in (await mellow(*command)).err
    (folder / "calc.py").write_text("The user's own edit.")
    assert "An earlier run" not in (await mellow("eval", "tag:v1", "--yes")).err


async def test_a_bisection_stops_once_a_rerun_has_changed_a_file(core, shop, folder):
    shop.model = writes("calc.py")
    await shop.record(core)
    (folder / "calc.py").unlink()

    found = (await mellow("bisect", "last", "--yes", "--json")).json

    assert (found["result"], found["reruns"]) == ("blocked", 1)
    assert "--reset" in found["notes"][-1]


async def test_the_reset_runs_before_each_rerun_and_must_work(core, shop, folder):
    shop.model = writes("calc.py")
    await shop.record(core, options=["--tag", "v1"])
    reset = "cat calc.py >> ../seen && rm calc.py"

    ran = await mellow("eval", "tag:v1", "--repeat", "3", "--reset", reset, "--yes")
    shop.upstream.calls.clear()
    failed = await mellow("eval", "tag:v1", "--reset", "echo no git >&2; exit 3", "--yes")

    assert (ran.status, f"Reset    {reset}" in ran.err) == (0, True)
    assert (folder.parent / "seen").read_text() == "mended" * 3
    assert (failed.status, shop.prompts) == (1, [])
    assert "The reset command ended with exit 3. no git" in failed.out


async def test_a_changed_write_is_offered_the_recorded_answer_before_a_real_one(core, shop):
    await shop.record(core, options=["--tag", "v1"])
    shop.model = lambda said: [("refund", {"order": "8"})] if len(said) == 4 else by_the_book(said)

    blocked = await mellow("eval", "tag:v1", "--yes")
    answered = await mellow("eval", "tag:v1", "--ignore", "body:order", "--yes")
    assert "send nothing, add --ignore body:order\nTo send that request for real" in blocked.err
    assert (answered.status, shop.tool_requests) == (0, [])

    live = await mellow("eval", "tag:v1", "--live", "url:refund", "--yes")
    assert "new requests that match url:refund go out for real" in live.err
    assert shop.tool_requests == ["POST /refund"]


async def test_why_leads_with_the_reason_of_a_failing_verdict(core, shop, folder):
    await shop.record(core, options=["--tag", "v1"])
    (folder / "good.toml").write_text('[[requirements]]\ncalls = "note"\n')
    await mellow("eval", "tag:v1", "--require", "good.toml", "--yes")

    assert "Failed    Calls note: it never called note" in (await mellow("why", "last")).out

"""A run beside good runs of its task, and the causes of many runs."""

import json

import pytest

from mellow.analysis.findings import common_causes, explain_trace
from mellow.analysis.traces import label_run
from mellow.base.errors import UsageError
from mellow.base.labels import Labels
from mellow.base.records import Content, Entry, Payload
from mellow.base.text import plain_text
from mellow.store.read.traces import records_in_trace
from mellow.views.causes import causes_lines
from mellow.views.findings import verdict_lines
from tests.support.chats import use
from tests.support.logs import made_up
from tests.support.transcripts import FIND, REFUND, TOO_MUCH, import_runs, transcript

GOOD = transcript(FIND, REFUND, "Refunded.")
CANCEL = ("cancel_order", {"id": 7}, "Cancelled")


def rules(diagnosis):
    return [finding.rule for finding in diagnosis.findings]


async def test_the_first_action_that_matters(explained):
    for steps, expected, evidence in [
        ([FIND, TOO_MUCH], ["write-differs"], "amount=250"),
        ([FIND], ["write-missing"], "refund(order=7"),
        ([FIND, CANCEL, TOO_MUCH], ["write-extra"], "cancel_order(id=7)"),
        ([FIND, REFUND, REFUND], ["write-extra"], "refund("),
        ([TOO_MUCH], ["write-differs", "tool-skipped"], "amount=25\n"),
    ]:
        diagnosis = await explained(transcript(*steps, "Done."), GOOD, against=1)
        assert rules(diagnosis) == expected
        assert evidence in f"{diagnosis.findings[0].explanation}\n"


async def test_wording_notation_and_more_looking_do_not_matter(explained):
    reworded = ("refund", {"amount": 25.0, "order": "7", "reason": "Lost"}, "{}")
    run = transcript(("list_orders", {}, "7, 8"), FIND, reworded, "Done.")
    diagnosis = await explained(run, GOOD, against=1)
    assert rules(diagnosis) == []
    assert "The first difference: a tool call is added" in diagnosis.notes[0]


async def test_a_date_matters_once_the_user_has_named_one(explained):
    for asked, expected in [("Book a table.", []), ("Book a table for 3 May.", ["write-differs"])]:
        runs = [
            transcript(("book_table", {"date": date}, "Booked"), "Done.", asked=asked)
            for date in ("2026-05-04", "2026-05-03")
        ]
        assert rules(await explained(*runs, against=1)) == expected


async def test_a_coding_agents_edits_are_compared_by_file(explained):
    def run(folder, name, code, *more):
        edit = {"file_path": f"/{folder}/{name}", "old_string": "a - b", "new_string": code}
        return transcript(("Edit", edit, "Updated"), *more, "Fixed.")

    test = ("Bash", {"command": "pytest"}, "1 passed")
    good = run("one", "calc.py", "a + b", test)
    for other, expected in [
        (run("two", "calc.py", "a  + b", test), []),
        (run("two", "calc.py", "a * b", test), ["write-differs"]),
        (run("two", "test_calc.py", "a + b", test), ["write-extra"]),
        (run("two", "calc.py", "a + b"), ["tool-skipped"]),
    ]:
        assert rules(await explained(other, good, against=1)) == expected


async def test_the_http_method_and_the_servers_hint_outrank_the_name(program):
    async def run(name, method, value, hint):
        program.begin()
        if hint is not None:
            tools = [{"name": name, "annotations": {"readOnlyHint": hint}}]
            listing = made_up(kind="mcp", role="tool-list", trace_id=program.context.trace_id)
            body = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"tools": tools}}).encode()
            await program.writer.append([Entry(listing, Content(response=Payload(body=body)))])
        program.says("", call := use(name, seat=value))
        if method:
            program.http(f"http://127.0.0.1:8/seats/{value}", method=method)
        program.chat.result(call, "Fine")
        program.says("Done")
        await program.save()
        return program.context.trace_id

    for name, method, hint, expected in [
        ("get_seat", "POST", None, ["write-differs"]),
        ("book_seat", "GET", None, []),
        ("get_seat", None, False, ["write-differs"]),
        ("book_seat", None, True, []),
    ]:
        good = await run(name, method, "12a", hint)
        records = await records_in_trace(program.log, await run(name, method, "30f", hint), 0)
        assert rules(await explain_trace(program.log, records, [good])) == expected, name


async def test_passing_runs_of_the_case_are_used_unasked(explained):
    wrong = transcript(FIND, TOO_MUCH, "Done.", case="a")
    others = [GOOD | {"case": "b", "passed": True}, GOOD | {"case": "a", "passed": False}]
    assert not (await explained(wrong, *others)).good_runs
    diagnosis = await explained(wrong, GOOD | {"case": "a", "passed": True})
    assert (rules(diagnosis), len(diagnosis.good_runs)) == (["write-differs"], 1)


async def test_only_what_the_good_runs_agree_on_counts(explained):
    other = ("refund", REFUND[1] | {"amount": 30}, "{}")
    good = [GOOD | {"passed": True}, transcript(other, "Done.", passed=True)]
    diagnosis = await explained(transcript(TOO_MUCH, "Done."), *good)
    assert (rules(diagnosis), len(diagnosis.good_runs)) == ([], 2)


async def test_a_run_is_not_its_own_example(explained):
    assert not (await explained(GOOD | {"passed": True})).good_runs
    with pytest.raises(UsageError, match="itself"):
        await explained(GOOD, against=0)


async def test_exiting_with_0_is_an_example_only_for_a_run_that_failed(core, tmp_path):
    wrong, good = await import_runs(core, tmp_path, transcript(FIND, TOO_MUCH, "Done."), GOOD)
    await label_run(core, good, Labels(passed=True, judged_by="exit status"))
    records = await records_in_trace(core.log, wrong, 0)
    assert rules(await explain_trace(core.log, records)) == []
    await label_run(core, wrong, Labels(passed=False, judged_by="user"))
    assert rules(await explain_trace(core.log, records)) == ["write-differs"]


async def test_with_no_finding_the_run_is_outlined(explained):
    lines = [plain_text(line) for line in verdict_lines(await explained(GOOD), 80)]
    assert lines[2] == "Asked     Refund order 7."
    assert lines[3].startswith("Changed   #5 refund(order=7, amount=25")
    assert lines[4] == "Answered  Refunded."
    assert "--against ID" in lines[7]
    assert not any("bisect" in line for line in lines)  # A transcript cannot be run again.


async def test_causes_are_grouped_commonest_first(core, tmp_path):
    runs = [
        transcript("I cannot do that.", case="other", passed=False),
        *(transcript(FIND, TOO_MUCH, f"Done {n}.", passed=False) for n in range(2)),
        transcript(FIND, REFUND, "Refunded too much.", passed=False),
        GOOD | {"passed": True},
    ]
    ids = await import_runs(core, tmp_path, *runs)
    found = await common_causes(core.log, ids)
    causes = [(one["rule"], one["subject"], one["failed"]) for one in found.as_json()["causes"]]
    assert causes == [("write-differs", "refund", 2), ("no-tool-used", None, 1)]
    assert found.unexplained == [ids[3]]
    lines = [plain_text(line) for line in causes_lines(found, 80)]
    assert lines[0] == "3 of 5 runs with a finding · 3 of the 4 that failed"
    assert max(map(len, lines)) <= 80

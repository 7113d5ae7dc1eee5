import asyncio
import re

import pytest

from mellow.runtime.agents import read_agent
from mellow.runtime.approval import Answer
from mellow.runtime.tools.always import allow_always
from mellow.runtime.tools.functions import function_tool
from tests.support.waiting import eventually
from tests.support.workshop import AUTO, ORDER, STOCK

KEY = "sk-proj-Zx81Qw7Er6Ty5Ui4Op3As2Df1Gh0Jk9L"


@pytest.mark.parametrize(
    ("setting", "answer", "is_asked", "told"),
    [
        ("", "deny", False, '{"units"'),
        ('method = "POST"', "once", True, '{"units"'),
        ('method = "POST"', "deny", True, "Denied by the user"),
        ('method = "POST"\nread_only = true', "deny", True, "Denied by the user"),
        ('method = "POST"\n' + AUTO, "deny", False, '{"units"'),
        ('approval = "ask"', None, True, "Denied: this tool needs approval, and there is nobody"),
        ('approval = "deny"', "once", False, "Denied: the agent's file"),
    ],
)
async def test_only_an_allowed_call_is_sent(shop, setting, answer, is_asked, told):
    await shop.open(STOCK + setting)
    shop.will_answer(answer)
    assert (await shop.call("get_stock", sku="x")).startswith(told)
    is_denied = told.startswith("Denied")
    assert (bool(shop.questions), bool(shop.requests)) == (is_asked, not is_denied)
    [tool], approvals = await shop.entries("tool"), await shop.entries("approval")
    assert tool.record.outcome == ("denied" if is_denied else "ok")
    assert [(e.record.outcome, e.record.error, e.record.parent_id) for e in approvals] == [
        (tool.record.outcome, tool.record.error, tool.record.id)
    ] * (is_asked or is_denied)


async def test_parallel_calls_ask_one_at_a_time_and_an_answer_may_cover_the_run(shop):
    await shop.open(ORDER)
    shop.will_answer(first := asyncio.Future(), "run")
    running = asyncio.create_task(shop.call_all(*[("order", {"sku": sku}) for sku in "abc"]))
    await eventually(lambda: len(shop.reported("tool-call")) == 3)
    assert [question.arguments for question in shop.questions] == ['{"sku":"a"}']
    first.set_result(Answer("once"))
    await running
    assert (len(shop.questions), len(shop.requests)) == (2, 3)
    assert [event.decision for event in shop.reported("approval")] == ["once", "run", "run"]
    assert await shop.outcomes("approval") == ["ok"] * 3
    await shop.open()
    assert (await shop.call("order", sku="d")).startswith("Denied")


async def test_an_edit_runs_with_its_masks_filled_in_and_the_model_is_told(shop):
    await shop.open(ORDER + "parameters.note = {}")
    mask = shop.core.sender.capture.caught_up_masker().token(KEY)
    shop.will_answer(Answer("once", f'{{"sku": "B CANARY/123456789", "note": "use {mask}"}}'))
    told = await shop.call("order", sku="a", note=f"use {KEY}")
    assert mask in shop.questions[0].arguments
    assert shop.requests[0].json == {"sku": "B CANARY/123456789", "note": f"use {KEY}"}
    ran = f'{{"note":"use {KEY}"}}, and a secret value for sku'
    assert told.startswith(f"[The user changed the arguments. The call ran with: {ran}]")
    assert shop.reported("approval")[0].args["note"] == f"use {mask}"
    [approval] = await shop.entries("approval")
    assert b'Edited to: {"sku":"B ' in approval.content.response.body
    kept = f"{await shop.entries()}"
    assert KEY not in kept and "CANARY" not in kept


@pytest.mark.parametrize(
    ("edit", "problem"),
    [('{"sku": 1}', "of type string"), ("[", "JSON object"), ('{"sku": "MASK"}', "for nothing")],
)
async def test_a_bad_edit_is_asked_about_again_and_never_run(shop, edit, problem):
    await shop.open(ORDER)
    mask = shop.core.sender.capture.caught_up_masker().token("CANARY/123456789")
    shop.will_answer(*[Answer("always", edit.replace("MASK", mask))] * 3)
    assert (await shop.call("order", sku="a")).startswith("Denied: the user's edit")
    assert problem in shop.questions[1].problem
    assert not shop.requests and "auto" not in shop.path.read_text()


async def test_always_is_written_into_the_file_and_holds_until_it_is_removed(shop):
    await shop.open(ORDER)
    before = shop.path.read_text()
    shop.will_answer("always")
    await shop.call("order", sku="a")
    assert shop.path.read_text() == before + AUTO
    await shop.open()
    await shop.call("order", sku="b")
    assert (len(shop.questions), len(shop.requests)) == (1, 2)
    await shop.open(ORDER)
    assert (await shop.call("order", sku="c")).startswith("Denied")


async def test_always_is_not_given_to_an_entry_that_changed_meanwhile(shop):
    await shop.open(ORDER, function_tool(lambda: 1, name="own"))
    shop.path.write_text(changed := shop.path.read_text().replace("/orders", "/refunds"))
    shop.will_answer("always", "always")
    await shop.call_all(("order", {"sku": "a"}), ("own", {}))
    assert shop.path.read_text() == changed
    decided = [(e.decision, "was not saved" in e.reason) for e in shop.reported("approval")]
    assert decided == [("run", True)] * 2


HTTP = "[[tools]]\nname = 'f'  # mine\nurl = 'http://127.0.0.1:9'\n"
LAYOUTS = [
    f'{HTTP}«approval = "auto"\n»\n# Next\n[[tools]]\nmcp = "x"\n',
    f'{HTTP}«approval = "auto"\n»\n[tools.parameters.a]\ntype = "string"\n',
    f'{HTTP}parameters.a = {{}}\n«approval = "auto"\n»\n[parameters]\nseed = 1\n',
    '[[Tools]]\nFunction = "m:f"\nApproval = "‹ask›«auto»"  # careful\n',
    '[[tools]]\nmcp = "x"\n«approvals = {f = "auto"}\n»\n# The end\n',
    '[[tools]]\nmcp = "x"\n[tools.approvals]\ng = "deny"\n«f = "auto"\n»',
    '[[tools]]\nmcp = "x"\napprovals.g = "deny"\n«approvals.f = "auto"\n»',
    'tools = [\n  {function = "m:f"«,approval = "auto"»},\n]\n',
]


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
@pytest.mark.parametrize("layout", LAYOUTS, ids=range(len(LAYOUTS)))
def test_always_changes_nothing_else_in_the_file(tmp_path, layout, mark, newline):
    """« » is what is added, and ‹ › what is removed."""
    text = f'{mark}# Shop\nmodel   = "local/smol"\n\n{layout}'.replace("\n", newline)
    real, link = tmp_path / "real", tmp_path / "shop.toml"
    real.write_bytes(re.sub("«[^»]*»|[‹›]", "", text).encode())
    real.chmod(0o640)
    link.symlink_to(real)
    allow_always(link, read_agent(link).file.tools[0], "f")
    assert real.read_bytes().decode() == re.sub("‹[^›]*›|[«»]", "", text)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640

import asyncio

import pytest

from mellow.store.errors import LogError
from mellow.tui.actions import CATALOGUE
from mellow.tui.app import MellowApp
from mellow.tui.evals.pane import Evals
from mellow.tui.insights.pane import Insights
from mellow.tui.live_log import LiveLog
from mellow.tui.pane import DashboardSource
from mellow.tui.pingmate.pane import PingMate
from mellow.tui.reader import Reader
from mellow.tui.sandbox.pane import Sandbox
from mellow.tui.scores.pane import Scores
from mellow.tui.server.pane import Server
from mellow.tui.traces.pane import Traces
from tests.support.traffic import record_chat
from tests.support.waiting import logged

OWNERS = {
    "Traces": Traces,
    "Reader": Reader,
    "Live log": LiveLog,
    "Insights": Insights,
    "PingMate": PingMate,
    "Sandbox": Sandbox,
    "Scores": Scores,
    "Evals": Evals,
    "Server": Server,
    "Everywhere": MellowApp,
}


@pytest.mark.parametrize("scope", CATALOGUE)
def test_every_action_has_a_method_and_a_key_that_any_terminal_can_send(scope):
    for action in CATALOGUE[scope]:
        assert hasattr(OWNERS[scope], f"action_{action.name.partition('(')[0]}")
        assert "+" not in action.keys.split()[0][:-1]


@pytest.mark.parametrize("scope", [scope for scope in CATALOGUE if scope != "Everywhere"])
def test_no_tab_hides_a_key_that_works_everywhere(scope):
    own, shared = ({k for a in CATALOGUE[s] for k in a.keys.split()} for s in (scope, "Everywhere"))
    assert not own & shared


async def test_the_palette_finds_an_action_by_name_and_runs_it(dashboard):
    async with dashboard() as user:
        await user.press(":")
        await user.choose("only errors")

        await user.sees("outcome:failed")


async def test_help_lists_the_keys_of_the_current_tab(dashboard):
    async with dashboard() as user:
        await user.press("3", "?")

        await user.sees("Send the request")


async def test_help_is_grouped_and_searches_every_tab(dashboard):
    async with dashboard() as user:
        await user.press("?")
        await user.sees("Insights · ")
        await user.type("temperature")

        await user.sees("Sandbox · Models and agents", "Set the system prompt")
        await user.lacks("Insights · ")


async def test_the_palette_runs_another_tabs_action(dashboard, upstream):
    async with dashboard() as user:
        await user.press(":")
        await user.choose("create agent")

        await user.sees("New agent", "local/smol")


async def test_the_palette_says_when_an_action_has_nothing_to_act_on(dashboard, upstream):
    async with dashboard() as user:
        await user.press(":")
        await user.choose("retry")

        await user.reads("has nothing to act on in Sandbox")


@pytest.mark.parametrize("tab", "123456")
async def test_the_footer_always_leads_to_help_the_palette_and_out(core, dashboard, upstream, tab):
    await record_chat(core)
    await logged(core)
    async with dashboard() as user:
        await user.press(tab)
        await user.sees_in_a_line(" help ", " actions ", " quit")
        for hint, title in (("help", "│ Keys"), ("actions", "│ Actions")):
            footer = user.screen.split("\n")[-1]
            await user.pilot.click(offset=(footer.rindex(hint), 23))
            await user.sees(title)
            await user.press("escape")
            await user.lacks(title)


async def test_ctrl_c_quits_only_when_pressed_twice_in_a_row(dashboard):
    async with dashboard() as user:
        await user.press("ctrl+c", "down", "ctrl+c")
        await user.sees("Press Ctrl+C again to quit.")
        await user.press("ctrl+c")

        await user.has_quit()


async def test_ctrl_c_copies_a_selection(dashboard, upstream):
    async with dashboard() as user:
        await user.press("4")
        await user.type("plums", "shift+left", "shift+left", "ctrl+c")

        assert user.app.clipboard == "ms"
        await user.sees("plums")


async def test_ctrl_c_closes_a_dialog_unless_text_would_be_lost(dashboard):
    async with dashboard() as user:
        await user.press("?", "ctrl+c")
        await user.lacks("│ Keys")
        await user.press("C", *"host", "ctrl+c", "ctrl+c", "ctrl+c")
        await user.sees("host", "Key variable")
        await user.press("ctrl+q")

        await user.sees("Quit?", "will be lost")


async def test_zoom_gives_the_focused_pane_the_screen_and_its_keys_still_work(core, dashboard):
    async with dashboard((160, 48)) as user:
        await record_chat(core)
        await user.sees("Overview", "live log")
        await user.press("z")
        await user.lacks("Overview", "live log")
        await user.press("space", "z")

        await user.sees("Overview", "live log", "1 marked")


async def test_escape_and_a_quick_letter_are_two_keys(core, dashboard, upstream):
    await record_chat(core, url=f"{upstream.url}/v1/chat/completions")
    await logged(core)
    async with dashboard() as user:
        await user.press("e", "alt+r")
        await user.until(lambda: upstream.calls)

    assert upstream.calls[0].json["messages"][0]["content"] == "Hi"


async def test_a_file_is_read_only(core, dashboard):
    await record_chat(core)
    await logged(core)
    async with dashboard(source=DashboardSource(core.home, core.log, None, "a.jsonl")) as user:
        await user.lacks("PingMate", "e edit", "r replay")
        for key in "34,":
            await user.press(key)
            await user.sees("open read-only")


async def test_a_crash_prints_no_variables_and_no_secret(core, dashboard, capsys):
    def fail():
        key = "sk-CANARY" + "0123456789abcdef"
        raise RuntimeError(f"Refused {key}")

    with pytest.raises(RuntimeError):
        async with dashboard() as user:
            user.app.call_later(fail)
            await user.has_quit()

    assert user.app.exit_status == 1
    report = capsys.readouterr().err
    assert "RuntimeError: Refused __masked_" in report
    assert "CANARY0123" not in report


async def test_a_dashboard_whose_input_fails_does_not_exit_with_0(dashboard):
    async with dashboard() as user:
        user.app.call_later(user.app.panic)  # As Textual does when its input thread dies.
        await user.has_quit()

    assert user.app.exit_status == 1


async def test_a_click_on_a_columns_title_sorts_by_it_and_a_second_turns_it_round(core, dashboard):
    await record_chat(core)
    await logged(core)
    async with dashboard() as user:
        await user.click_on("took")
        await user.sees("duration, largest first")
        await user.click_on("took")
        await user.sees("duration, smallest first")


async def test_a_slow_sort_says_so_at_once_and_the_rows_follow(core, dashboard, monkeypatch):
    await record_chat(core)
    await logged(core)
    may_answer, page = asyncio.Event(), core.log.page

    async def slow_page(*arguments, **options):
        await may_answer.wait()
        return await page(*arguments, **options)

    async with dashboard() as user:
        await user.sees("following")
        monkeypatch.setattr("mellow.tui.insights.activity_table._INSTANT_SECONDS", 0)
        monkeypatch.setattr(core.log, "page", slow_page)
        await user.click_on("took")
        await user.sees("sorting by duration…")
        may_answer.set()
        await user.sees("duration, largest first")


async def test_an_error_in_background_work_is_shown_and_the_dashboard_goes_on(dashboard):
    async def read():
        raise LogError("The log cannot be read.")

    async with dashboard() as user:
        user.app.pane.spawn(read)
        await user.sees("The log cannot be read.")
        await user.press("?")
        await user.sees("Type to search the keys")


async def test_ctrl_c_copies_an_editors_selection_once_and_can_then_quit(core, dashboard):
    await record_chat(core, "Plums")
    await logged(core)
    async with dashboard() as user:
        await user.press("e", "f7", "ctrl+c")
        await user.until(lambda: user.app.clipboard == "Plums")
        await user.press("ctrl+c")
        await user.sees("Press Ctrl+C again to quit.")
        await user.press("ctrl+c")
        await user.has_quit()

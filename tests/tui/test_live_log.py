import re

from tests.support.traffic import record_chat, record_http


def log_pane(user):
    return user.screen.partition("live log")[2]


async def test_pausing_holds_the_lines_and_counts_what_waits(core, dashboard):
    async with dashboard() as user:
        await user.press("L")
        await record_chat(core)
        await user.sees("model-reply")
        await user.press("0", "space")
        await record_chat(core, answer="Latecomer")

        await user.sees("paused · 2 new")
        assert "Latecomer" not in log_pane(user)
        await user.press("space")
        await user.until(lambda: re.search("model-reply.*Latecomer", user.screen))


async def test_search_and_categories_narrow_the_lines(core, dashboard):
    async with dashboard() as user:
        await user.press("L")
        await record_chat(core, answer="Plums")
        await record_http(core)
        await user.until(lambda: "/stock" in log_pane(user))
        await user.press("0", "/")
        await user.answer("PLUMS")
        await user.until(lambda: "/stock" not in log_pane(user) and "Plums" in log_pane(user))

        await user.press("/", "backspace", "enter", "c", "space", "enter")
        await user.until(lambda: "/stock" in log_pane(user) and "Plums" not in log_pane(user))


async def test_enter_goes_to_the_lines_record(core, dashboard):
    async with dashboard() as user:
        await user.press("L")
        await record_http(core)
        await record_chat(core)
        await user.sees("model-reply", "2 events")
        await user.press("0", "up", "up", "enter")

        await user.is_on("GET /stock")


async def test_debug_lines_are_one_key_away(home, dashboard, upstream):
    home.agents_folder.mkdir()
    (home.agents_folder / "greeter.toml").write_text(
        'model = "local/smol"\n[[requirements]]\ntext = "Be polite"\nmatches = "Hello"'
    )
    async with dashboard((160, 48)) as user:
        await user.press("4")
        await user.type("Hi", "enter")
        await user.has_its_answer("run-end")
        await user.press("escape", "0")
        await user.press("z")
        await user.sees("model-reply", "validation", "attempt-end")
        assert "GEN-" not in user.screen
        await user.press("p")
        await user.sees("GEN-POST-CALL", "SAMPLING-END")
        await user.lacks("model-reply", "total_attempts")
        await user.press("d")

        await user.sees("✓ Be polite", "total_attempts")


async def test_every_line_has_its_text_in_the_same_column(core, dashboard):
    async with dashboard() as user:
        await user.press("0")
        await record_chat(core)
        await record_http(core, status=503)
        core.capture.notice("Mind the gap", "warning")
        await user.sees("model-call", "model-reply", "✗ 503", "Mind the gap")

        lines = log_pane(user).split("\n")
        starts = [re.search(r"smol|GET|Mind", line) for line in lines]
        columns = [found.start() for found in starts if found]
        assert len(columns) == 4
        assert len(set(columns)) == 1


async def test_the_metadata_policy_keeps_content_out_of_both_formats(home, dashboard, upstream):
    with home.settings_file.open("a") as settings:
        settings.write('\n[log]\ncontent = "metadata"\n')
    async with dashboard() as user:
        await user.press("4")
        await user.type("Plums", "enter")
        await user.has_its_answer("run-end")
        await user.press("escape", "0", "z")
        await user.sees("run-start", "model-call")
        await user.lacks("Plums", "Hello there")
        await user.press("d")
        await user.sees("GEN-PRE-CALL")
        await user.lacks("Plums", "Hello there")


async def test_leaving_the_log_ends_a_pause_that_moving_in_it_began(core, dashboard):
    async with dashboard() as user:
        await user.press("0")
        await record_chat(core)
        await user.sees("model-reply")
        await user.press("up")
        await user.sees("space resumes")
        await user.press("0")

        await user.sees("following")


async def test_an_error_shows_as_a_status_while_the_log_is_hidden(core, dashboard):
    async with dashboard() as user:
        core.capture.notice("The disk is full.", "error")

        await user.sees("The disk is full.")
        assert "live log" not in user.screen


async def test_escape_clears_the_search_and_then_goes_back_to_the_tab(core, dashboard):
    async with dashboard() as user:
        await record_chat(core)
        await user.press("0", "/")
        await user.answer("nothing like it")
        await user.sees("hide every line")
        await user.press("escape")
        await user.sees("model-reply")
        await user.press("escape")

        assert user.app.insights.has_focus_within

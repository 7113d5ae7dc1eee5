import re

from tests.support.traffic import record_chat, record_http


def log_pane(user):
    return user.screen.partition("live log")[2]


async def test_pausing_holds_the_lines_and_counts_what_waits(core, dashboard):
    async with dashboard() as user:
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
        await record_chat(core, answer="Plums")
        await record_http(core)
        await user.until(lambda: "/stock" in log_pane(user))
        await user.press("0", "/")
        await user.answer("PLUMS")
        await user.until(lambda: "/stock" not in log_pane(user) and "Plums" in log_pane(user))

        await user.press("/", "backspace", "enter", "c")
        await user.choose("hide generation")
        await user.until(lambda: "/stock" in log_pane(user) and "Plums" not in log_pane(user))


async def test_enter_goes_to_the_lines_record(core, dashboard):
    async with dashboard() as user:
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
        assert "✓ Be polite" not in log_pane(user)
        await user.press("d")

        await user.until(lambda: "✓ Be polite" in log_pane(user))

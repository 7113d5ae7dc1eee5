import json
import sqlite3
from contextlib import closing

from mellow.base.units import DAY, now
from mellow.store.filters.parser import parse_filter
from tests.support.traffic import archive, record_chat, record_http
from tests.support.waiting import logged


async def open_setting(user, name):
    await user.press(",")
    await user.choose(f"activity log {name}")


async def test_activity_log_finds_retention_and_the_content_policy(dashboard):
    async with dashboard() as user:
        await user.press(",")
        await user.type("Activity Log")

        await user.sees("Retention", "30 days", "Content policy")
        await user.lacks("Theme")


async def test_under_metadata_the_detail_says_that_content_cannot_come_back(core, home, dashboard):
    home.settings_file.write_text(f"# My notes\n{home.settings_file.read_text()}")
    async with dashboard() as user:
        await open_setting(user, "content")
        await user.choose("metadata")
        await user.sees("New records keep no content")
        await record_chat(core, answer="Private words")
        await user.is_on("smol [withheld]")
        await user.press("enter")

        await user.reads("The content policy withheld this. It was never stored")
        assert "Private" not in user.screen
    assert home.settings_file.read_text().startswith("# My notes\n")
    assert await core.log.count(parse_filter("kind:system")) == 1


async def test_shorter_retention_asks_first_and_nonsense_is_refused(core, dashboard, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("mellow.store.write.writer.now", lambda: now() - 10 * DAY)
        await record_chat(core)
        await logged(core)
    async with dashboard() as user:
        await open_setting(user, "retention")
        await user.answer("soon")
        await user.sees("a number of days")
        await user.type("7", "home", *["delete"] * 4, "enter")
        await user.sees("Delete 1 older record now?")
        assert core.settings.current().log.retention == 30
        await user.press("y")

        await user.sees("kept for 7 days")
    assert core.settings.current().log.retention == 7


async def test_a_budget_shows_what_takes_the_space_and_asks_before_it_deletes(core, dashboard):
    for number in range(4):
        await record_http(core, f"http://files.test/{number}.tar", response=archive(2**19, number))
    await logged(core, 4)
    async with dashboard() as user:
        await open_setting(user, "size")
        await user.sees("Size of the log", "http files.test")
        await user.type("1MB", "enter")
        await user.sees("older records now?")
        assert core.settings.current().log.max_size is None
        await user.press("y")

        await user.sees("kept under 1.0 MB")
    assert await core.log.count(parse_filter("kind:http")) == 1


async def test_clearing_says_that_agent_memory_is_separate_and_empties_the_table(
    core, home, dashboard
):
    await record_chat(core, answer="Soon gone")
    await logged(core)
    async with dashboard() as user:
        await user.press("L", "e", "!", "escape", "1")
        await user.until(lambda: list(home.drafts_folder.glob("*.json")))
        await open_setting(user, "clear")
        await user.reads("agent memory, saved requests and exported files are separate")
        await user.press("y")

        await user.sees("Deleted 1 record.", "1 event ")
        await user.lacks("Soon gone")
    assert not list(home.drafts_folder.iterdir())


async def test_an_export_shows_what_will_leave_before_it_writes(core, dashboard, tmp_path):
    path = tmp_path / "out.jsonl"
    await record_chat(core, answer="Marked")
    await record_http(core)
    await logged(core, 2)
    async with dashboard() as user:
        await user.press("g", "space", "x")
        await user.sees("1 record", "smol", "The file will contain: prompts")
        await user.paste(str(path))
        await user.press("enter")

        await user.sees("Exported 1 record")
    *_, record = map(json.loads, path.read_text().splitlines())
    assert record["summary"] == "smol: Marked"


async def test_the_export_form_follows_its_choices_and_survives_a_bad_path(
    core, dashboard, tmp_path
):
    await record_chat(core, answer="Private words")
    await logged(core)
    async with dashboard() as user:
        await user.press("x")
        await user.paste(str(tmp_path / "later" / "out.jsonl"))
        await user.press("down", "right", "down", "space", "enter")
        await user.sees("only metadata", "There is no folder")
        (tmp_path / "later").mkdir()
        await user.press("enter")
        await user.sees("Exported 1 record")

    exported = (tmp_path / "later" / "out.csv").read_text()
    assert ",smol," in exported and "Private words" not in exported


async def test_verify_offers_the_export_that_was_just_written(core, dashboard, tmp_path):
    await record_chat(core)
    await logged(core)
    async with dashboard() as user:
        await user.press("x")
        await user.paste(str(tmp_path / "out.jsonl"))
        await user.press("enter")
        await user.sees("Exported 1 record")
        await user.press("v", "down", "enter", "enter")

        await user.sees("The chain is intact")


async def test_verify_names_an_edited_record(core, home, dashboard):
    await record_chat(core)
    await record_http(core)
    await logged(core, 2)
    async with dashboard() as user:
        await user.press("v", "enter")
        await user.sees("The chain is intact", "integrity")
        with closing(sqlite3.connect(home.log_file)) as db, db:
            db.execute("UPDATE records SET status = 500 WHERE seq = 2")
        await user.press("escape", "v", "enter")

        await user.sees("The chain is broken", "#2")


async def test_a_har_file_is_imported(dashboard, tmp_path):
    entry = {
        "startedDateTime": "2027-01-01T10:00:00Z",
        "time": 12,
        "request": {"method": "GET", "url": "http://127.0.0.1:9/from-a-browser", "headers": []},
        "response": {"status": 200, "headers": [], "content": {"text": "{}"}},
    }
    (tmp_path / "a.har").write_text(json.dumps({"log": {"entries": [entry]}}))
    async with dashboard() as user:
        await user.press("I")
        await user.answer(str(tmp_path / "a.har"))

        await user.sees("Imported 1 record", "GET /from-a-browser")


async def test_a_missing_file_is_a_message(dashboard, tmp_path):
    async with dashboard() as user:
        await user.press("I")
        await user.answer(str(tmp_path / "absent.har"))

        await user.reads("No such file or directory")
        assert user.app.is_running


async def test_pruning_names_the_budget_and_works_without_a_retention(home, dashboard):
    with home.settings_file.open("a") as settings:
        settings.write('\n[log]\nretention = "forever"\nmax_size = "2GB"\n')
    async with dashboard() as user:
        await open_setting(user, "prune")
        await user.sees("Delete the oldest records beyond 2.0 GB?")
        await user.press("y")

        await user.sees("Deleted 0 records.")

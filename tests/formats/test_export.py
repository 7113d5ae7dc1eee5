import asyncio
import base64
import csv
import json
import threading

import pytest
from markdown_it import MarkdownIt

from mellow.base.errors import MellowError, UsageError
from mellow.formats.export import Selection, export, preview_export
from mellow.formats.record_json import entry_json
from mellow.formats.verify import verify_export, verify_log
from mellow.store.read.chain_reader import ChainReader
from tests.support.exports import export_lines
from tests.support.logfiles import found, sql, written
from tests.support.strangers_verifier import first_bad_seq
from tests.support.traffic import record_chat, record_http


def lines_of(path):
    return export_lines(path.read_text())


@pytest.mark.parametrize("content", [True, False])
@pytest.mark.parametrize("filter_text", ["", "kind:model", "seq:2 OR seq:4"])
async def test_exports_verify_for_us_and_for_a_stranger(exported, filter_text, content):
    path = await exported(filter_text, content=content)

    assert (await verify_export(path)).ok
    assert first_bad_seq(path) is None


async def test_lines_hold_the_public_fields_after_a_manifest(exported, filled):
    manifest, first, left_out, *_ = lines_of(await exported("kind:model"))

    shown = json.loads(json.dumps(entry_json(await filled.log.entry(await filled.log.find("1")))))
    assert first.items() >= shown.items()
    assert left_out.keys() == {"type", "seq", "leaf"}
    assert (manifest["filter"], manifest["models"]) == ("kind:model", ["large", "smol"])
    assert (manifest["records"], manifest["chain"]["last_seq"]) == (3, 5)
    assert manifest["time_range"]["from"] == first["started_at"]


async def test_a_filtered_export_tells_nothing_of_the_other_records(exported):
    text = (await exported("kind:model -confidential")).read_text()

    assert not any(word in text for word in ("hidden.test", "shop.test", "confidential", "Zq81"))


@pytest.mark.parametrize("format", ["jsonl", "csv", "md", "har"])
async def test_no_format_leaks_content_that_is_left_out(exported, format):
    text = (await exported("farewell OR seq<5", format=format, content=False)).read_text()

    assert "shop.test/stock" in text
    content = ("ab-100", "private", "confidential", "farewell", "quite", "Bearer", "salt")
    assert [word for word in content if word in text] == []


@pytest.mark.parametrize(
    "arguments", ['{"n":18446744073709551617}', '{"s":"\\ud83d"}', '{"f":NaN}']
)
async def test_odd_json_in_tool_arguments_exports_and_verifies(core, tmp_path, arguments):
    call = {"id": "c", "function": {"name": "f", "arguments": arguments}}
    response = {"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}
    await record_chat(core, response=json.dumps(response).encode())
    await written(core)

    for format in ("jsonl", "md", "har", "csv"):
        await export(core, Selection("kind:model"), tmp_path / format, format=format)

    assert (await verify_export(tmp_path / "jsonl")).ok


async def test_marked_rows_are_exported_and_the_export_is_recorded(filled, tmp_path):
    path = tmp_path / "marked.jsonl"

    assert await export(filled, Selection("kind:http", frozenset({1, 3, 77})), path) == 2

    assert [line["type"] for line in lines_of(path)] == ["manifest", "record", "leaf", "record"]
    assert path.stat().st_mode & 0o777 == 0o600
    [record] = await found(filled, "kind:system")
    assert record.summary.startswith("Exported 2 records to ")
    assert (await verify_log(filled.log, against=path)).ok


async def test_the_preview_says_what_will_leave(filled):
    count, models, leaving, stated = await preview_export(
        filled.log, Selection("kind:model"), content=True
    )
    assert count.startswith("3 records, from ") and models == "Models: large, smol."
    assert leaving.startswith("The file will contain: prompts") and stated.endswith("kind:model")
    assert "only metadata" in (await preview_export(filled.log, Selection(), content=False))[2]
    assert "nothing" in (await preview_export(filled.log, Selection("zzz"), content=True))[0]


async def test_csv_cells_are_never_formulas(core, tmp_path):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "a;=1", 'plain, "quoted"']
    for name in names:
        await record_http(core, agent=name)
    await written(core)
    await export(core, Selection(), tmp_path / "out", format="csv")

    with (tmp_path / "out").open(newline="") as file:
        cells = [row["agent"] for row in csv.DictReader(file)]
    assert cells == ["'=1+1", "'+1", "'-1", "'@SUM(A1)", "'    =1", "a;'=1", 'plain, "quoted"']


async def test_markdown_shows_recorded_text_only_as_code(core, tmp_path):
    markup = "`` ![x](http://a.test/x) <img src=x>\n````\n# Title\r```\n[link](http://a.test) `"
    await record_chat(core, markup, answer=markup, agent=markup, headers=[("X", markup)])
    await written(core)
    await export(core, Selection(), tmp_path / "out", format="md")

    html = MarkdownIt().render((tmp_path / "out").read_text())
    assert "&lt;img src=x&gt;" in html
    assert "<img" not in html and "<a " not in html and html.count("<h1>") == 1


async def test_har_holds_the_http_exchanges(exported):
    await exported()
    log = json.loads((await exported("", format="har")).read_text())["log"]

    chat, stock, *_ = log["entries"]
    assert (log["version"], len(log["entries"])) == ("1.2", 5)
    assert json.loads(chat["request"]["postData"]["text"])["model"] == "smol"
    assert stock["request"]["queryString"] == [{"name": "sku", "value": "private"}]
    assert base64.b64decode(stock["response"]["content"]["text"]) == b"\0\xff\xfe"
    assert sum(chat["timings"].values()) == pytest.approx(chat["time"])


async def test_mellows_own_files_and_other_odd_places_are_refused(filled, home, tmp_path):
    (tmp_path / "link").symlink_to(home.log_file)
    own = ("activity.db", "activity.db-wal", "activity.head", "config.toml", "mask.key")
    places = [home.data_folder / name for name in own]
    for path in [*places, tmp_path / "link", tmp_path, tmp_path / "absent" / "out"]:
        with pytest.raises(UsageError):
            await export(filled, Selection(), path)

    assert (await verify_log(filled.log)).records == 5


async def test_a_failed_export_leaves_the_earlier_file_and_nothing_else(exported, home, tmp_path):
    path = await exported()
    before = path.read_bytes()
    sql(home, "UPDATE contents SET response = x'01ff' WHERE seq = 4")

    with pytest.raises(MellowError, match="#4 is damaged"):
        await exported()
    sql(home, "UPDATE records SET agent = x'00' WHERE seq = 2")
    with pytest.raises(MellowError, match="damaged value"):
        await exported()
    with pytest.raises(MellowError, match="No record matches"):
        await exported("zzz")

    assert path.read_bytes() == before
    assert {entry.name for entry in tmp_path.iterdir()} == {"home", path.name}


async def test_a_cancelled_export_leaves_no_file_and_no_record(filled, tmp_path, monkeypatch):
    cancelled, read = threading.Event(), ChainReader.content

    def content(log, seq, *more):
        assert seq == 1 or cancelled.wait(30)
        return read(log, seq, *more)

    def cancel(*_):
        running.cancel()
        asyncio.get_running_loop().call_later(0.01, cancelled.set)

    monkeypatch.setattr(ChainReader, "content", content)
    running = asyncio.create_task(export(filled, Selection(), tmp_path / "out", progress=cancel))
    with pytest.raises(asyncio.CancelledError):
        await running

    assert [entry.name for entry in tmp_path.iterdir()] == ["home"]
    assert await found(filled, "kind:system") == []

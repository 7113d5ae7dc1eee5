import json
from collections import defaultdict

import pytest

from mellow.formats.export import Selection, export
from tests.support.logfiles import written
from tests.support.traffic import JSON, record_chat, record_http


@pytest.fixture
async def filled(core, monkeypatch):
    """Five records: models at 1, 3 and 5, and plain HTTP between them."""
    monkeypatch.setenv("SHOP_API_KEY", "sk-" + "Zq81" * 10)
    core.capture.caught_up_masker().read_variable("SHOP_API_KEY")
    keyed = [*JSON, ("Authorization", "Bearer sk-" + "Zq81" * 10)]
    await record_chat(core, "stock of ab-100?", answer="none \u2028 é \x1b", headers=keyed)
    await record_http(core, "http://shop.test/stock?sku=private", response=b"\0\xff\xfe")
    await record_chat(core, "stock of ab-100?", "none", "sure?", answer="quite", trace_id="t1")
    await record_http(core, "http://hidden.test/x", status=500, response=b"confidential")
    await record_chat(core, "bye", model="large", answer="farewell")
    await written(core)
    return core


@pytest.fixture
def exported(filled, tmp_path):
    async def exported(filter_text="seq<=5", name="out.jsonl", **options):
        await export(filled, Selection(filter_text), tmp_path / name, **options)
        return tmp_path / name

    return exported


@pytest.fixture
def rewrite():
    def rewrite(path, change):
        """`change` edits the list of lines in place. The index of a record is its seq.

        The lines of pieces are not in the list. They move with the record that follows them.
        """
        lines = []
        pieces = defaultdict(list)
        for line in map(json.loads, path.read_bytes().splitlines()):
            if line["type"] == "piece":
                pieces[len(lines)].append(line)
            else:
                lines.append(line)
        before = {id(line): pieces[index] for index, line in enumerate(lines)}
        changed = list(lines)
        change(changed)
        written = [one for line in changed for one in (*before.get(id(line), ()), line)]
        path.write_text("".join(f"{json.dumps(line)}\n" for line in written))

    return rewrite

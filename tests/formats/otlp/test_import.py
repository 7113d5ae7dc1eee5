import json

import pytest

from mellow.base.errors import UsageError
from mellow.base.home import Home
from mellow.formats.importing import import_file, load_for_viewing
from tests.support.leaks import assert_nowhere
from tests.support.logfiles import found
from tests.support.spans import export_of, span

ONE = export_of(span({"input.value": "café"}, name="one"))
TWO = export_of(span(name="two"))


@pytest.fixture
def imported(core, tmp_path):
    async def imported(data):
        """How many records were new, and what the user was told."""
        (path := tmp_path / "spans.json").write_bytes(data)
        notes = []
        return await import_file(core, path, warn=notes.append), notes

    return imported


@pytest.mark.parametrize(
    "saved",
    [
        ONE + b"\n" + TWO + b"\n",
        b"\xef\xbb\xbf\r\n" + ONE + b"\r\n\r\n" + TWO,
        "\n".join(json.dumps(json.loads(one), indent=2) for one in (ONE, TWO)).encode(),
        ONE.replace(b"resourceSpans", b"resource_spans").replace(b"traceId", b"trace_id") + TWO,
        ONE.replace(b"scopeSpans", b"instrumentationLibrarySpans") + TWO,
    ],
    ids=["lines", "from Windows", "indented", "snake case", "before scopes"],
)
async def test_a_file_is_read_however_it_was_saved_and_only_once(core, imported, saved):
    assert await imported(saved) == (2, [])
    assert await imported(ONE + TWO) == (0, [])
    assert [record.summary for record in await found(core, "source:otlp café")] == ["one"]


async def test_what_is_left_out_is_named(imported):
    lines = [b'{"resourceLogs":[]}', export_of(span(), span(spanId="")), TWO[:-9]]
    assert await imported(b"\n".join(lines)) == (
        1,
        [
            "Skipped span 2: its span id is not 8 bytes, or is all zeros.",
            "Skipped 1 document of logs or metrics.",
            "Skipped line 3, the last: it is cut off.",
        ],
    )


@pytest.mark.parametrize(
    ("saved", "says"),
    [
        (b"\n".join([ONE, TWO[:-9], ONE]), "not OTLP JSON from line 2 on"),
        (ONE.decode().encode("utf-16"), "Save it as UTF-8"),
        (b'{"resourceSpans":[]}', "holds no span"),
        (export_of(span(traceId="")), "holds no span that can be read. Skipped span 1"),
    ],
    ids=["damaged", "UTF-16", "empty", "no ids"],
)
async def test_a_file_that_cannot_be_read_says_why(imported, saved, says):
    with pytest.raises(UsageError, match=says):
        await imported(saved)


async def test_secrets_are_masked(core, imported):
    await imported(export_of(span({"db.password": "Zq81-horse"})))
    await assert_nowhere(core, "Zq81-horse")


async def test_a_file_can_be_viewed_without_importing_it(tmp_path):
    (path := tmp_path / "spans.json").write_bytes(ONE + TWO)
    verdict = await load_for_viewing(path, Home.at(tmp_path / "viewing"))
    assert verdict.records == 2

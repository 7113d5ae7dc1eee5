"""An export holds each message once, and puts every request together again."""

import json
import re
from random import Random

import pytest

from benchmarks import coding_agent
from benchmarks.prose import passage
from mellow.base.home import Home
from mellow.base.records import Content, Entry, Payload, Piece, Record, new_id
from mellow.base.units import now
from mellow.core import open_core
from mellow.formats import pieces
from mellow.formats.export import Selection, export
from mellow.formats.importing import import_file
from mellow.formats.jsonl_reader import ExportFile
from mellow.formats.pieces import PieceReader, PieceWriter
from mellow.formats.verify import verify_export
from tests.support.exports import export_lines
from tests.support.logfiles import found, written
from tests.support.strangers_verifier import first_bad_seq
from tests.support.traffic import record_chat, record_http

SECRET = "Zk8qW3vXp7Lm2Rt9"
TURNS = 8


@pytest.fixture
async def session(core, tmp_path):
    """The export of a coding agent's session, whose cache mark moves each turn."""
    for turn, body in enumerate(coding_agent.requests(TURNS)):
        await record_http(
            core,
            f"http://model.test{coding_agent.PATH}",
            method="POST",
            body=body,
            response=coding_agent.stream(turn),
            response_headers=[("Content-Type", "text/event-stream")],
        )
    await written(core)
    await export(core, Selection("kind:model"), tmp_path / "session.jsonl")
    return tmp_path / "session.jsonl"


def requests_in(path):
    lines = export_lines(path.read_text())
    return [line["request"]["body"].encode() for line in lines if line.get("request")]


def edit(path, change):
    lines = [json.loads(line) for line in path.read_bytes().splitlines()]
    change(lines)
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def of_type(lines, kind):
    return [line for line in lines if line["type"] == kind]


async def test_each_message_and_the_tools_stand_once_though_the_cache_mark_moves(session):
    texts = [line["text"] for line in of_type(map(json.loads, session.open()), "piece")]

    results = re.findall(r'"tool_use_id":"(\w+)"', "".join(texts))
    assert len(results) == len(set(results)) == TURNS - 2
    assert "".join(texts).count('"name":"Screenshot"') == 1
    assert requests_in(session) == list(coding_agent.requests(TURNS))
    assert (await verify_export(session)).ok
    assert first_bad_seq(session) is None


async def test_an_import_gives_the_same_requests(session, tmp_path):
    async with open_core(Home.at(tmp_path / "other")) as other:
        await import_file(other, session)
        entries = [await other.log.entry(record) for record in await found(other, "kind:model")]

    assert {entry.content.request.body for entry in entries} == set(coding_agent.requests(TURNS))


async def test_a_changed_message_changes_one_line_of_the_pieces(core, tmp_path):
    recordings = []
    for trace, question in (("a", "stock?"), ("b", "price?")):
        for turns in (1, 3, 5):
            await record_chat(
                core, *["hi", "hello", question, "ten", "bye"][:turns], trace_id=trace
            )
        await written(core)
        await export(core, Selection(f"trace:{trace}"), tmp_path / trace)
        lines = (tmp_path / trace).read_text().splitlines()
        recordings.append([line for line in lines if line.startswith('{"type":"piece"')])

    [(before, after)] = [pair for pair in zip(*recordings, strict=True) if pair[0] != pair[1]]
    assert "stock?" in before
    assert "price?" in after


def edit_text(lines):
    of_type(lines, "piece")[1]["text"] += " "


def edit_mark(lines):
    listed = of_type(lines, "record")[0]["request"]["pieces"]
    next(item for item in listed if "insert" in item)["insert"][0][1] = ""


@pytest.mark.parametrize("change", [edit_text, edit_mark, lambda lines: lines.pop(2)])
async def test_an_edited_piece_fails_the_first_record_that_sent_it(session, change):
    edit(session, change)

    fault = (await verify_export(session)).fault
    assert (fault.problem, fault.seq) == ("edited", 1)
    assert first_bad_seq(session) == 1


@pytest.mark.parametrize("place", [1, 1000])
async def test_a_piece_that_no_hash_covers_is_refused(session, place):
    note = {"type": "piece", "id": Piece(b"approved").digest.hex(), "text": "approved"}
    edit(session, lambda lines: lines.insert(place, note))

    assert (await verify_export(session)).fault.problem == "edited"


async def test_any_list_of_pieces_gives_a_verdict(core, tmp_path):
    await record_chat(core, "hi")
    await written(core)
    path = tmp_path / "out.jsonl"
    await export(core, Selection("seq:1"), path)
    known = of_type(map(json.loads, path.open()), "piece")[0]["id"]
    runs = [{"seq": 1, "from": 0, "to": to} for to in (1, -1, 10**400, "1", None)]
    marks = [{"piece": known, "insert": one} for one in (1, [[-1, ""]], [[0, 1]], [[0.5, "x"]])]
    for value in ("x", {}, 1, None, [], *([item] for item in (1, None, [], {}, *runs, *marks))):
        edit(path, lambda lines, value=value: lines[-1]["request"].update(pieces=value))

        assert (await verify_export(path)).fault.seq == 1, value


async def test_a_few_lines_cannot_unfold_into_gigabytes(session):
    def double(lines):
        for record in of_type(lines, "record"):
            record["request"]["pieces"] *= 10_000

    edit(session, double)

    assert "its line is not a record" in str((await verify_export(session)).fault)


async def test_a_request_whose_piece_is_lost_is_shown_as_not_whole(session):
    edit(session, lambda lines: lines.pop(2))

    with ExportFile.open(session, lambda *_: None) as file:
        first = next(file.readable_records())

    assert first.content.request.gap == "the export lacks a part of it"


@pytest.mark.parametrize("seed", range(5))
def test_interleaved_requests_come_back_whole_in_little_memory(seed, monkeypatch):
    monkeypatch.setattr(pieces, "LISTS_KEPT", 3)
    monkeypatch.setattr(pieces, "_PIECES_PER_RESET", 60)
    monkeypatch.setattr(pieces, "_BYTES_IN_MEMORY", 100)
    random = Random(seed)
    marks = [b"", b'"cache_control": {"type": "ephemeral"}, ', b',{"cachePoint":{"type":"a"}}']
    histories = [[Piece(b"system"), Piece("é".encode())] for _ in range(5)]
    writer, reader = PieceWriter(), PieceReader()
    for seq in range(1, 300):
        history = random.choice(histories)
        new = Piece(random.randbytes(random.randrange(3)) + random.choice(marks) * 2 + b"}")
        at = random.choice([len(history), random.randrange(len(history))])
        history[at : at + random.randrange(2)] = [new]

        lines, items = json.loads(json.dumps(writer.add(seq, history)))

        assert all(map(reader.take, lines))
        assert [one.data for one in reader.request(seq, items)[0]] == [one.data for one in history]
        assert reader.end_record() is None
    reader.close()


def test_a_list_stays_short_as_its_conversation_grows():
    writer = PieceWriter()
    history = [Piece(b"%d" % number) for number in range(400)]

    lists = [writer.add(seq, [*history[:seq], Piece(b"]}")])[1] for seq in range(2, 400)]

    assert max(map(len, lists)) == 3


@pytest.mark.parametrize("cut", [0, 7])
async def test_a_secret_learnt_later_is_masked_in_every_request_that_resent_it(core, tmp_path, cut):
    history = [Piece(f"use {SECRET[:cut]}".encode()), Piece(f"{SECRET[cut:]} now".encode())]
    for turn in range(3):
        history = [*history, Piece(b" and %d" % turn)]
        request = Payload(body=b"".join(piece.data for piece in history))
        record = Record(new_id(), now(), "http", "gateway", "POST", outcome="ok")
        await core.recorder.record(Entry(record, Content(request, pieces=history)))
    await record_http(core, headers=[("X-Api-Key", SECRET)])
    await written(core)
    path = tmp_path / "out.jsonl"

    await export(core, Selection("seq<=3"), path)

    token = core.capture.caught_up_masker().token(SECRET)
    assert requests_in(path)[2] == f"use {token} now and 0 and 1 and 2".encode()
    assert SECRET[7:] not in path.read_text()
    assert (await verify_export(path)).remasked == [1, 2, 3]


async def test_a_history_that_grows_in_one_message_is_written_once(core, tmp_path):
    text = passage(Random(1), 200_000)
    sent = [await record_chat(core, text[:end]) for end in range(4000, len(text), 4000)]
    await written(core)
    path = tmp_path / "growing.jsonl"

    await export(core, Selection("kind:model"), path)

    bodies = [entry.content.request.body for entry in sent]
    assert path.stat().st_size < sum(map(len, bodies)) / 6
    assert (requests_in(path), (await verify_export(path)).ok) == (bodies, True)

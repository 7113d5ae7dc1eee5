from mellow.base.records import Content, Entry, Payload
from mellow.base.text import plain_text
from mellow.views import cells
from mellow.views.detail import Detail
from tests.support.logs import made_up


def test_a_failed_steps_text_is_shown_once():
    record = made_up(kind="validation", outcome="failed", error="Too long. No number.")
    entry = Entry(record, Content(response=Payload(body=b"Too long.\nNo number.")))
    assert list(map(plain_text, Detail(entry).result())) == ["Too long.", "No number."]


def test_a_reused_step_says_so_in_place_of_an_outcome():
    record = (
        made_up(kind="span", replay_of="a1")
        .with_label("order", "reused")
        .with_gist("Denied by the user.")
    )
    assert cells.summary(record)[0] == "↻ order → Denied by the user."
    assert cells.status(record)[0] == "reused"

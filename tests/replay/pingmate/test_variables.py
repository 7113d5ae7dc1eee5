import json
import uuid

import pytest

from mellow.base.errors import UsageError
from mellow.capture.masking.masker import Masker
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.variables import Expander
from tests.support.traffic import JSON

URL = "http://127.0.0.1:9/"
FORM = [("Content-Type", "application/x-www-form-urlencoded")]


def expanded(draft, **environment):
    return Expander(draft, environment, Masker(b"key", {})).expanded()


def test_values_are_escaped_for_their_place():
    value = 'a "b"&c'
    draft = expanded(
        Draft("POST", URL + "?q={{v}}", JSON, b'{"s":"{{v}}","n":{{n}}}'), v=value, n="7"
    )
    assert draft.url == URL + "?q=a%20%22b%22%26c"
    assert json.loads(draft.body) == {"s": value, "n": 7}
    form = expanded(Draft("POST", URL, FORM, b"{{pairs}}&q={{v}}"), pairs="a=1&b=2", v="&")
    assert form.body == b"a=1&b=2&q=%26"


def test_the_files_variables_win_and_may_use_others():
    draft = Draft(url="{{url}}", variables={"url": "{{base}}{{v}}", "v": "file"})
    assert expanded(draft, base=URL, v="environment").url == URL + "file"


def test_what_a_process_variable_holds_is_not_expanded_again(monkeypatch):
    monkeypatch.setenv("WORD", "{{other}}")
    assert expanded(Draft(url=URL, body=b"{{$env.WORD}}"), other="x").body == b"{{other}}"


def test_built_in_values_are_generated():
    first, second, number = expanded(
        Draft(url=URL, body=b"{{$guid}} {{$uuid}} {{$randomInt 5 6}}")
    ).body.split()
    assert uuid.UUID(first.decode()) != uuid.UUID(second.decode())
    assert number == b"5"


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("{{hots}}", "Did you mean host"),
        ("{{loop}}", "defined by itself"),
        ("{{lines}}", "line break"),
        ("{{$processEnv NOT_SET_ANYWHERE}}", "NOT_SET_ANYWHERE"),
        ("{{$dotenv NAME}}", "needs a .env file"),
        ("{{%hots}}", "Did you mean host"),
        ("{{ login.response.body.$.items[0].token }}", "part of another request"),
        ("{{login.response.body.//reply[1]/@id}}", "part of another request"),
        ("{{login.response.headers.X-Token}}", "part of another request"),
        ("{{$datetime 'YYYY-MM-DD' 1 d}}", "cannot fill in"),
        ("{{$random.integer(1, 5)}}", "cannot fill in"),
    ],
)
def test_a_reference_that_cannot_be_filled_in_says_why(reference, message):
    with pytest.raises(UsageError, match=message):
        expanded(
            Draft(url=URL, headers=[("X-A", reference)]), host="h", loop="{{loop}}", lines="a\nb"
        )


@pytest.mark.parametrize(
    ("reference", "value", "sent"),
    [
        ("{{q}}", "red%20mug", "red%20mug"),
        ("{{q}}", "a+b%21 & c", "a+b%21%20%26%20c"),
        ("{{q}}", "a+b", "a%2Bb"),
        ("{{q}}", "100%", "100%25"),
        ("{{q}}", "10%be", "10%25be"),
        ("{{%q}}", "red%20mug", "red%2520mug"),
        ("{{$processEnv Q}}", "red%20mug", "red%2520mug"),
        ("{{inner}}", "a & b", "a%20%26%20b"),
    ],
)
def test_a_value_is_percent_encoded_once(monkeypatch, reference, value, sent):
    monkeypatch.setenv("Q", value)
    draft = Draft("POST", f"{URL}?q={reference}", FORM, f"q={reference}".encode())
    draft = expanded(draft, q=value, inner="{{%q}}")
    assert (draft.url, draft.body) == (f"{URL}?q={sent}", f"q={sent}".encode())


def test_a_percent_reference_is_encoded_in_a_path_too():
    assert expanded(Draft(url=URL + "{{%q}}"), q="a/b").url == URL + "a%2Fb"


def test_an_unusual_name_is_filled_in_where_it_is_defined_and_is_text_elsewhere():
    draft = Draft(url=URL, body="{{größe}} {{2fa}} {{1}}".encode())
    assert expanded(draft, **{"größe": "M", "2fa": "on"}).body == b"M on {{1}}"

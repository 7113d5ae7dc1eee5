import pytest

from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.replay import Replayer
from mellow.replay.pingmate.typed_values import TypedValues
from tests.support.asking import ScriptedUser
from tests.support.leaks import everything_in
from tests.support.traffic import JSON

URL = "http://127.0.0.1:9/"


class Typist:
    def __init__(self, **answers):
        self.answers = answers
        self.asked = []

    async def value(self, name, question, *, is_secret):
        self.asked.append((name, is_secret))
        return self.answers.get(name, "typed")


def typed_by(core, typist):
    return TypedValues(core.capture.caught_up_masker(), typist)


@pytest.mark.parametrize(
    ("draft", "is_secret"),
    [
        (Draft(url=URL + "?sku={{x}}"), False),
        (Draft(url=URL, headers=[("Accept", "{{x}}")]), False),
        (Draft(url=URL + "?api_key={{x}}"), True),
        (Draft(url="http://bob:{{x}}@127.0.0.1:9/"), True),
        (
            Draft(url=URL, headers=[("Authorization", "{{a}}")], variables={"a": "Bearer {{x}}"}),
            True,
        ),
        (Draft("POST", URL, JSON, b'{"password": "{{x}}"}'), True),
    ],
)
async def test_a_value_is_hidden_where_a_secret_would_stand(core, draft, is_secret):
    typist = Typist()
    await typed_by(core, typist).expand(draft, {})

    assert typist.asked == [("x", is_secret)]


async def test_a_secret_is_asked_for_once_for_each_server(core):
    typist = Typist(base="http://127.0.0.1:1")
    typed = typed_by(core, typist)
    headers = [("X-Api-Key", "{{$processEnv NOT_SET_ANYWHERE}}")]

    for url in ("{{base}}/a?n={{n}}", "http://127.0.0.1:1/b", "http://127.0.0.1:2/?n={{n}}"):
        await typed.expand(Draft(url=url, headers=headers), {})

    secret = ("$processEnv NOT_SET_ANYWHERE", True)
    assert typist.asked == [("base", False), secret, ("n", False), secret]


async def test_a_typed_value_is_escaped_and_never_expanded(core):
    typed = typed_by(core, Typist(x='"{{y}}'))
    expanded = await typed.expand(Draft("POST", URL, JSON, b'{"a": "{{x}}"}'), {"y": "no"})

    assert expanded.body == rb'{"a": "\"{{y}}"}'


async def test_a_wordlike_secret_in_a_plain_place_stays_out_of_the_log(core, home, upstream):
    upstream.answer = lambda call: call.reply({"seen": call.header("x-note")})
    typed = typed_by(core, Typist(token="marmalade"))
    replayer = Replayer(core.sender, ScriptedUser(), typed=typed)

    draft = Draft(url=upstream.url, headers=[("X-Note", "{{token}}")])
    entry = await replayer.send(await replayer.prepare(draft))
    await core.recorder.settled(entry.record)

    assert upstream.calls[0].header("x-note") == "marmalade"
    assert "marmalade" not in repr(entry)
    assert b"marmalade" not in everything_in(home)

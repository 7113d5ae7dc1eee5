import base64
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.base.records import Mask
from mellow.capture.masking.masker import TOKEN, Masker
from mellow.capture.masking.streams import mask_so_far


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("Authorization", "Bearer CANARY", "Bearer *"),
        ("X-Acme-Api-Key", "CANARY2", "*"),
        ("Ocp-Apim-Subscription-Key", "CANARY\udcff", "*"),
        ("Cookie", "a=CANARY; b=2", "*"),
        ("Set-Cookie", "a=CANARY; Path=/", "a=*; Path=/"),
        ("Location", "/x?code=CANARY123456&state=1", "/x?code=*&state=1"),
        ("Authorization", "Bearer ollama", "Bearer ollama"),
        ("Idempotency-Key", "abc123def", "abc123def"),
        ("X-Ratelimit-Remaining-Tokens", "1999", "1999"),
    ],
)
def test_a_header_keeps_all_but_its_secret(masker, name, value, shown):
    [(_, masked)], _ = masker.headers([(name, value)])
    assert TOKEN.sub("*", masked) == shown


def test_the_parts_of_a_credential_are_masked_where_they_are_echoed(masker):
    basic = base64.b64encode(b"ann:CANARY-pw").decode()
    masker.headers(
        [("Authorization", f"Basic {basic}"), ("Cookie", "tz=Europe/Oslo; s=CANARY1234")]
    )
    assert TOKEN.sub("*", masker.text("CANARY-pw CANARY1234 Europe/Oslo")) == "* * Europe/Oslo"


@given(st.text("aZ9 /+&\"\\é語🙂'!\n", min_size=3, max_size=12))
def test_a_known_secret_is_masked_in_every_spelling(tail):
    secret = f"CANARY1{tail}x1234"
    masker = Masker(b"key", {"MY_TOKEN": secret})
    once = json.dumps(secret)[1:-1]
    for spelling in (
        *(secret, quote(secret, safe=""), quote_plus(secret), once, json.dumps(once)[1:-1]),
        json.dumps(secret, ensure_ascii=False)[1:-1],
    ):
        token = masker.token(secret)
        expected = f"< {token} >".encode(), [Mask(token, "body", "MY_TOKEN")]
        assert masker.data(f"< {spelling} >".encode()) == expected


@pytest.mark.parametrize("secret", ['a\\b"c1234', "é\n語 12345"])
def test_a_token_stands_for_the_value_and_not_its_spelling(masker, secret):
    masked = json.loads(masker.text(json.dumps({"password": secret})))
    assert masker.look_up(masked["password"]) == secret


def test_words_and_paths_in_the_environment_do_not_eat_prose(tmp_path):
    variables = {"DB_PASSWORD": "postgres", "A_CREDENTIALS": str(tmp_path), "B_KEY": "/CANARY+123"}
    masked = Masker(b"key", variables).text(f"postgres in {tmp_path} /CANARY+123")
    assert TOKEN.sub("*", masked) == f"postgres in {tmp_path} *"


def test_a_password_inside_a_variables_address_is_masked_where_it_is_echoed():
    environment = {"DATABASE_URL": "postgres://app:CANARY-123@db/x", "B": "amqp://guest:guest@h"}
    masked = Masker(b"key", environment).text("guest cannot log in with CANARY-123")
    assert TOKEN.sub("?", masked) == "guest cannot log in with ?"


def test_masking_twice_changes_nothing_more(masker):
    once = masker.text('GET /x?key=CANARY123456 {"password":"CANARY"}')
    assert masker.text(f"{once}, again ?key={masker.token('x')},").startswith(once)
    assert masker.text(f"?key={masker.token('x')},") == f"?key={masker.token('x')},"


def test_text_that_was_clean_is_masked_once_it_is_known_as_a_secret(masker):
    assert masker.text("CANARY123") == "CANARY123"
    masker.remember("CANARY123")
    assert masker.text("CANARY123") == masker.token("CANARY123")


def test_tokens_are_alike_within_a_home_and_differ_between_homes(home, masker):
    assert Masker.for_home(home).token("a") == Masker.for_home(home).token("a") != masker.token("a")


@pytest.mark.parametrize("secret", ["sk-CANARY0123456789abcdef", "CANARY is my pass é"])
def test_live_text_never_shows_the_start_of_a_secret(secret):
    masker = Masker(b"key", {"MY_PASSWORD": "CANARY is my pass é"})
    text = f"It is {secret} indeed "
    shown = [mask_so_far(masker, text[:end]) for end in range(len(text) + 1)]
    assert not any("CAN" in one for one in shown)
    assert shown[-1] == f"It is {masker.token(secret)} indeed "

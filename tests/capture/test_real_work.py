"""Masking leaves alone what is no secret, and does not change how a trace reads."""

import json

import pytest

from mellow.analysis.diff.turns import compare_turns
from mellow.capture.masking.masker import TOKEN
from tests.support.traffic import JSON, record_chat, record_http
from tests.support.upstream import DONE, SSE, delta
from tests.support.waiting import logged

CODE = 'def test_login():\n    login(password="SecurePass123!", api_key="sk-test-1234567890abcdef")'
RANDOM = "Zk8qW3vXp7Lm2Rt9"


@pytest.mark.parametrize("size", [1, 7, 1000])
async def test_a_wordlike_value_that_the_model_made_up_stays(core, size):
    text = f"DB_PASSWORD=hunter22\n{CODE}"
    stream = b"".join(delta(content=text[at : at + size]) for at in range(0, len(text), size))
    stream += delta("stop") + DONE
    entry = await record_chat(core, response=stream, response_headers=list(SSE.items()))
    assert entry.content.response.body == stream
    assert entry.content.output == text


@pytest.mark.parametrize(
    "code",
    [
        "OPENAI_API_KEY=sk-proj-xxxxxxxxxxxxxxxxxxxxxxxx\nAPI_KEY=a1b2c3d4e5f6",
        'token = "550e8400-e29b-41d4-a716-446655440000"',
        "SECRET_KEY = 'django-insecure-7k$2m!x9@q4w#e8r&t1y'",
        "kind: Secret\ndata:\n  password: cGFzc3dvcmQxMjM=",
    ],
    # pytest puts a test's id in the environment, where the masker would learn the secret.
    ids=["dotenv", "uuid", "django", "kubernetes"],
)
async def test_an_example_key_that_the_model_made_up_stays(core, code):
    assert (await record_chat(core, answer=code)).content.output == code


async def test_an_example_key_in_a_tools_result_is_masked(core):
    entry = await record_chat(core, "SECRET_KEY = 'django-insecure-7k$2m!x9@q4w#e8r&t1y'")
    assert b"insecure" not in entry.content.request.body


async def test_it_stays_when_another_process_sees_it_resent_and_read_back(core):
    entry = await record_chat(core, "Write a test", CODE, f"The file holds: {CODE}")
    assert not entry.content.masks


async def test_a_random_value_is_masked_though_the_model_wrote_it(core):
    entry = await record_chat(core, answer=f'password = "{RANDOM}"')
    assert RANDOM not in repr(entry)


@pytest.mark.parametrize("given", ["password: swordfish", "Log in as ann, with swordfish"])
async def test_a_value_that_the_model_was_given_is_masked_in_its_answer(core, given):
    entry = await record_chat(core, given, answer='login(password="swordfish")')
    assert TOKEN.sub("*", entry.content.output) == 'login(password="*")'


async def test_a_password_in_instructions_after_the_history_is_not_the_models_own(core):
    messages = [{"role": "assistant", "content": 'password="swordfish"'}]
    body = {"model": "m", "messages": messages, "system": "password: swordfish"}
    entry = await record_chat(core, body=json.dumps(body).encode())
    assert b"swordfish" not in entry.content.request.body


async def test_what_could_occur_by_chance_does_not_spread(core):
    cookie = f"region=us-east-1; tz=America/Los_Angeles; plan=enterprise_2024; sid={RANDOM}"
    await record_http(core, headers=[("Cookie", cookie)], body=b"postgres://app:my_app@db/x")
    said = "my_app.models in us-east-1, America/Los_Angeles, enterprise_2024"
    entry = await record_chat(core, f"{said} {RANDOM}")
    assert f"{said} __masked_".encode() in entry.content.request.body


@pytest.mark.parametrize("is_respelled", [False, True])
async def test_a_secret_learnt_midway_splits_no_trace_and_breaks_no_cache(core, is_respelled):
    question, answer = f"Call the shop with {RANDOM}", f"I will use {RANDOM}."
    await record_chat(core, question, answer=answer)
    await record_http(core, headers=[*JSON, ("X-Api-Key", RANDOM)], source="pingmate")
    said = zip(("user", "assistant", "user"), (question, answer, "Go on"), strict=True)
    body = {"model": "smol", "messages": [{"role": role, "content": text} for role, text in said]}
    separators = (",", ":") if is_respelled else None
    await record_chat(core, body=json.dumps(body, separators=separators).encode())

    first, _, second = await logged(core, 3)

    assert first.record.trace_id == second.record.trace_id
    assert compare_turns(first, second).prefix_break is None
    assert (question.encode() in second.content.request.body) != is_respelled


async def test_the_question_is_the_users_though_instructions_follow_it(core):
    messages = [
        {"role": "user", "content": "Fix the system test"},
        {"role": "system", "content": "# Environment"},
    ]
    await record_chat(core, body=json.dumps({"model": "smol", "messages": messages}).encode())

    assert (await logged(core))[0].record.question == "Fix the system test"

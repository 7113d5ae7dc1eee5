import json
from dataclasses import replace

import pytest

from mellow.capture.providers import Provider
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.models import Target, address_at, target_of, with_target
from mellow.replay.pingmate.versions import Answer, VersionFiles, Versions, changes_between
from tests.support.asking import send_draft
from tests.support.traffic import JSON

URL = "http://127.0.0.1:9/v1/chat/completions"


def chat(*texts, url=URL, **members):
    messages = [{"role": "user", "content": text} for text in texts]
    return Draft(
        "POST", url, JSON, json.dumps({"model": "a", "messages": messages, **members}).encode()
    )


@pytest.mark.parametrize(
    ("after", "changes"),
    [
        (chat("Name a city. Be brief."), ['user +"Be brief."']),
        (chat("Name a river."), ['user "city"→"river"']),
        (chat("First", "Name a city."), ['+user "First"']),
        (chat("Name a city.", "Name a city."), ['+user "Name a city."']),
        (chat(), ["−user"]),
        (chat("Name a city.", model="b", seed=1), ["model a→b", '+seed "1"']),
        (chat("Name a city.").with_header("X-A: 1"), ['+X-A "1"']),
    ],
)
def test_a_change_is_put_in_a_few_words(after, changes):
    assert list(changes_between(chat("Name a city."), after)) == changes


def test_a_version_says_which_one_it_was_made_from():
    versions = Versions()
    first = versions.add(chat("One"), [])
    versions.add(chat("One"), [])
    versions.current = first
    versions.add(chat("Two"), [])

    assert [one.change for one in versions.all] == [
        "first send",
        "no change",
        "from v1: user One→Two",
    ]


async def test_versions_come_back_with_their_variables_and_go_with_the_log(core, home, upstream):
    files = VersionFiles(home, core.log, core.capture.caught_up_masker())
    base = chat("Hi", url=f"{upstream.url}/v1/chat/completions")
    versions = Versions(base)
    for draft in (base, replace(base, body=base.body.replace(b"Hi", b"{{word}}"))):
        entry = await send_draft(core, draft, environment={"word": "Ho"})
        versions.add(draft, [Answer.of(entry)])
    files.save("key", versions)

    loaded = await files.load("key", base, None)
    assert [one.draft.body for one in loaded.all] == [one.draft.body for one in versions.all]
    assert loaded.all[1].change == "user Hi→{{word}}"

    await core.clear()
    assert (await files.load("key", base, None)).all == []


def test_going_from_two_models_to_one_is_a_change():
    versions = Versions()
    versions.add(chat("Hi"), [Answer("a"), Answer("b")])

    assert versions.add(chat("Hi"), [Answer("a")]).change == "only on a"


def test_a_reworded_message_that_also_calls_a_tool_is_one_change():
    def calling(text):
        call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        return chat(messages=[{"role": "assistant", "content": text, "tool_calls": [call]}])

    assert list(changes_between(calling("Wait"), calling("Look"))) == ["assistant Wait→Look"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1beta/models/{}:generateContent?alt=sse", b'{"contents": []}'),
        ("/model/{}/converse", b'{"messages": []}'),
        ("/model/anthropic.claude-{}/invoke", b'{"anthropic_version": "1", "messages": []}'),
    ],
)
def test_a_model_that_the_url_names_is_changed_there(path, body):
    draft = Draft("POST", f"http://127.0.0.1:9{path.format('a')}", JSON, body)
    model = target_of(draft).model.removesuffix("a") + "b"

    changed = with_target(draft, Target(None, model))

    assert (changed.url, changed.body) == (f"http://127.0.0.1:9{path.format('b')}", body)
    assert target_of(changed).model == model


def test_a_provider_of_another_api_does_not_take_the_call():
    draft = chat("Hi", url="https://one.test/v1/messages")
    assert address_at(Provider("two", "openai", "https://two.test/v1"), draft) is None

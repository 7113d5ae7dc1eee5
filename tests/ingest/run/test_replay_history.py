"""A replay reads each message of a resent history once, and compares as if it read them all."""

import json
import tracemalloc
from random import Random

import pytest

from benchmarks import coding_agent
from mellow.base.ignore_rules import IgnoreRules
from mellow.base.records import Content, Entry, Payload, Record, new_id
from mellow.ingest.run.offline.loading import recording_of
from mellow.ingest.run.offline.request_key import RequestKeys
from mellow.ingest.run.offline.shared_requests import SharedRequests

CHAT = "http://model.test/v1/chat/completions"
GEMINI_CLI = "https://cloudcode-pa.googleapis.com/v1internal:generateContent"
RULES = [
    [],
    ["dates"],
    ["body:messages[1].content", "body:request.contents[-1]"],
    ["body:messages[*].name", "body:messages[0]", "body:request.contents[*].content"],
    ["body:messages", "body:request.contents"],
]


def message(random):
    call = f"call_{random.randrange(4)}9f8e7d6c5b4a39281706"
    return random.choice(
        [
            {"role": "user", "name": "a", "content": f"é on 2025-03-0{random.randrange(1, 4)}\n"},
            {"role": "assistant", "tool_calls": [{"id": call, "function": {"name": "f"}}]},
            {"tool_call_id": call, "role": "tool", "content": [0.1, {}, None]},
            {},
        ]
    )


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("url", [CHAT, GEMINI_CLI])
def test_a_history_read_in_parts_gives_the_same_key(url, rules):
    random = Random(1)
    keys = RequestKeys(IgnoreRules.parse(rules))
    history = []
    for _ in range(25):
        history.append(message(random))
        if random.random() < 0.2:
            history = history[2:] or history
        body = {"model": "m", "messages": history, "stream": True}
        if url == GEMINI_CLI:
            body = {"model": "m", "request": {"z": 1, "contents": history, "a": 2}}
        payload = Payload(body=json.dumps(body, indent=random.choice([None, 1])).encode())

        in_parts = keys.read("POST", url, payload)
        whole = keys.read_whole("POST", url, payload)

        assert in_parts.history or rules == RULES[-1]
        assert in_parts.own_ids == whole.own_ids
        for sort_keys in (True, False):
            assert keys.key(in_parts, sort_keys=sort_keys) == keys.key(whole, sort_keys=sort_keys)


def test_a_request_with_a_broken_message_is_compared_as_text():
    keys = RequestKeys()
    payload = Payload(body=b'{"model":"m","messages":[{"role":"user"},{"content":tru}]}')

    assert keys.read("POST", CHAT, payload).fields[-1].place == "body"


def test_a_recording_takes_a_fraction_of_the_memory_of_its_requests():
    bodies = list(coding_agent.requests(120))
    url = f"http://model.test{coding_agent.PATH}"
    record = Record(new_id(), 1, "model", "run", "", method="POST", url=url)
    tracemalloc.start()
    try:
        requests = SharedRequests()
        entries = [requests.shared(Entry(record, Content(Payload(body=one)))) for one in bodies]
        recording = recording_of(entries, None, is_file=True, has_mask_key=False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < sum(map(len, bodies)) / 2
    assert [one.entry.content.request.body for one in recording.exchanges] == bodies

from dataclasses import replace

import pytest

from mellow.base.errors import UsageError
from mellow.replay.pingmate.draft import Draft
from tests.support.asking import send_draft
from tests.support.aws import KEYS, accepted_call, signed_headers, use_keys
from tests.support.leaks import assert_nowhere
from tests.support.traffic import record_http
from tests.support.upstream import Upstream

PATH = "/model/a.b-v1%3A0/converse"


@pytest.fixture
async def draft(core, upstream, monkeypatch, tmp_path):
    use_keys(monkeypatch, tmp_path)
    url = upstream.url + PATH
    headers = signed_headers(url, b"{}")
    return Draft.of(await record_http(core, url, method="POST", headers=headers, body=b"{}"))


async def test_an_edited_request_is_signed_again(core, upstream, draft):
    await send_draft(core, draft.with_value(("added",), "1"))

    assert accepted_call(upstream) == ("us-east-1", "bedrock")
    assert b"added" in upstream.calls[0].body
    await assert_nowhere(core, KEYS.token)


async def test_without_keys_nothing_is_sent(core, upstream, draft, monkeypatch, tmp_path):
    use_keys(monkeypatch, tmp_path, None)
    with pytest.raises(UsageError, match="needs a new AWS signature"):
        await send_draft(core, draft)
    assert not upstream.calls


async def test_an_import_or_another_server_needs_consent(core, upstream, draft):
    imported = replace(draft, original=draft.original._replace(source="import"))
    async with Upstream() as other:
        for unsafe in imported, replace(draft, url=other.url + PATH):
            with pytest.raises(UsageError, match="Sign it with your AWS keys"):
                await send_draft(core, unsafe)
    assert not upstream.calls + other.calls

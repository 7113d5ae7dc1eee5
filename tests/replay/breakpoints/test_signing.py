import asyncio
import json

from tests.support.aws import accepted_call, signed_headers, use_keys
from tests.support.proxying import running

BODY = json.dumps({"messages": [{"role": "user", "content": [{"text": "one"}]}]}).encode()


async def test_an_edited_request_is_signed_again(user, server, upstream, monkeypatch, tmp_path):
    use_keys(monkeypatch, tmp_path)
    url = f"{upstream.url}/model/a.b-v1%3A0/converse"
    headers = signed_headers(url, BODY, "eu-west-1")
    await user.holds_back("request", "kind:model")
    async with running(server) as run:
        asking = asyncio.create_task(run.client.post(url, content=BODY, headers=headers))
        hold = await user.next_hold()
        hold.write(next(field for field in hold.fields() if field.label == "user"), "uno")
        hold.release()
        await asking

    assert b"uno" in upstream.calls[-1].body
    assert accepted_call(upstream) == ("eu-west-1", "bedrock")

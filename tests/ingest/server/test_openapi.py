import json

import pytest
from jsonschema import Draft202012Validator

from tests.support.shop import (
    RUN,
    STOCK,
    Shop,
    bearer,
    read_until,
    run_body,
    run_over_http,
)
from tests.support.wire import ask, connection

RICH_AGENT = f"""{STOCK}
[[requirements]]
text = "Give a number"
matches = '\\d'

[[channels]]
url = "TOOLS/hook"
"""


@pytest.fixture
async def document(gateway):
    return json.loads((await ask(gateway, "GET", "/openapi.json")).body)


def validator(document, path, status="200"):
    [operation] = document["paths"][path].values()
    [content] = operation["responses"][status]["content"].values()
    return Draft202012Validator(content["schema"] | {"components": document["components"]})


async def test_real_replies_of_every_route_fit_the_schema(home, upstream, gateway, document):
    key = bearer(home, "admin")
    Shop(home, upstream, RICH_AGENT).calls("a").says("Some").says("42")
    async with connection(gateway) as client:
        client.send("GET", "/v1/events", key)
        await client.head()
        run = await run_over_http(gateway, key, logToolScore=True)
        live = await read_until(client, "Stock? → 42")
    assert len({event["event"]["type"] for event in run[:-1]}) >= 8
    replies = {"/v1/agents/{name}/run": run, "/v1/events": live}
    for path, operations in document["paths"].items():
        if "get" in operations and path not in replies:
            target = path.replace("{id}", run[-1]["data"]["recordId"])
            replies[path] = [json.loads((await ask(gateway, "GET", target, key)).body)]
    assert len(replies) == 10
    for path, some in replies.items():
        for reply in some:
            validator(document, path).validate(reply)
    refusal = json.loads((await ask(gateway, "POST", RUN, body=run_body())).body)
    validator(document, "/v1/agents/{name}/run", "default").validate(refusal)
    del run[-1]["data"]["traceId"]
    assert not validator(document, "/v1/agents/{name}/run").is_valid(run[-1])


async def test_the_schema_names_the_keys_that_the_server_asks_for(home, gateway, document):
    for schema in document["components"]["schemas"].values():
        Draft202012Validator.check_schema(schema)
    for path, operations in document["paths"].items():
        [(method, operation)] = operations.items()
        target = path.replace("{name}", "NAME").replace("{provider}", "local")
        [needed, *open_to_all] = operation["security"]
        assert ((await ask(gateway, method.upper(), target)).status != 401) == bool(open_to_all)
        async with connection(gateway) as client:
            client.send(method.upper(), target, bearer(home, *needed["key"] or ["ingest"]))
            assert (await client.head()).status not in (401, 403), path

import json
from urllib.parse import unquote

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mellow.base.errors import UsageError
from mellow.capture.masking.masker import Masker
from mellow.runtime.tools.arguments import checked_arguments
from mellow.runtime.tools.entries import OpenApiEntry
from mellow.runtime.tools.openapi.operations import openapi_tools
from mellow.runtime.tools.openapi.yaml_text import read_yaml
from mellow.runtime.tools.tool import BadCall

ORIGIN = "http://127.0.0.1:9"
SHOP = """\
openapi: 3.0.3
servers:
  - url: http://127.0.0.1:{port}/v1/
    variables: {port: {default: 9}}
paths:
  /items/{item.id}:
    parameters:
      - $ref: '#/components/parameters/Id'
    get:
      operationId: items.get one
      summary: One item
      parameters:
        - {name: country, in: query, schema: {enum: [NO, SE, 2026-01-02]}}
        - {name: X-Trace, in: header}
        - {name: Host, in: header}
        - {name: X-Key, in: header, required: true}
        - {name: lang, in: cookie}
      responses: {200: {$ref: 'elsewhere.yaml#/Fine'}}
    put:
      requestBody:
        required: true
        content:
          text/xml: {}
          application/json: {schema: {$ref: '#/components/schemas/Item'}}
    delete: {operationId: drop}
components:
  parameters:
    Id: {name: item.id, in: path, schema: {type: string}}
  schemas:
    Item:
      type: object
      required: [id, title]
      properties:
        id: {type: integer, readOnly: true}
        title: {type: string}
        price: {type: number, minimum: 0, exclusiveMinimum: true, nullable: true}
        parts: {type: array, items: {$ref: '#/components/schemas/Item'}}
"""


@pytest.fixture
def load(tmp_path):
    def load(text=SHOP, **fields):
        (tmp_path / "api").write_bytes(text if isinstance(text, bytes) else text.encode())
        masker = Masker(b"key", {"KEY": "secret-1234"})
        tools = openapi_tools(OpenApiEntry(openapi="api", **fields), tmp_path, masker)
        return {tool.spec.name: tool for tool in tools}

    return load


def document(operation, path="/x", **more):
    paths = {path: {"post": {"operationId": "f", **operation}}}
    return json.dumps({"openapi": "3.1.0", "servers": [{"url": ORIGIN}], "paths": paths} | more)


def body(media_type, schema):
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


def request(tool, **arguments):
    return tool.request(checked_arguments(tool.spec, arguments))


def test_operations_get_valid_names_and_only_get_runs_unasked(load):
    assert {name: (t.approval, t.is_read_only) for name, t in load().items()} == {
        "items_get_one": ("auto", True),
        "put_items_item_id": ("ask", False),
        "drop": ("ask", False),
    }


def test_names_that_collide_are_told_apart(load):
    paths = {f"/{n}": {"get": {"operationId": "x" * 70 + n}} for n in "ab"}
    assert list(load(document({}, paths=paths))) == ["x" * 64, "x" * 62 + "_2"]


def test_an_entry_chooses_operations_and_their_approval(load):
    tools = load(
        only=["items.get one", "DR*"], prefix="s_", approval="ask", approvals={"drop": "deny"}
    )
    assert {n: t.approval for n, t in tools.items()} == {"s_items_get_one": "ask", "s_drop": "deny"}
    for misspelt in ({"only": ["dorp"]}, {"approvals": {"dorp": "deny"}}):
        with pytest.raises(UsageError, match=r"has no tool dorp. Did you mean drop\?"):
            load(**misspelt)


def test_each_parameter_goes_to_its_place(load):
    tool = load(headers={"x-key": "${KEY}"})["items_get_one"]
    assert list(tool.spec.schema["properties"]) == ["item_id", "country", "X-Trace", "lang"]
    sent = request(tool, item_id="a/b", country="NO", lang="a; b=c", **{"X-Trace": "t"})
    assert sent.url == f"{ORIGIN}/v1/items/a%2Fb?country=NO"
    assert dict(sent.headers[1:]) == {
        "X-Trace": "t",
        "x-key": "secret-1234",
        "Cookie": "lang=a%3B%20b%3Dc",
    }
    with pytest.raises(BadCall, match="one line"):
        request(tool, item_id="a", **{"X-Trace": "t\r\nHost: other"})


def test_a_body_that_refers_to_itself_is_checked_at_every_depth(load):
    tool = load(server=f"{ORIGIN}/v2?key=${{KEY}}")["put_items_item_id"]
    item = {"title": "a", "price": None, "parts": [{"title": "b", "parts": []}]}
    sent = request(tool, item_id="1", **item)
    assert (sent.url, json.loads(sent.body)) == (f"{ORIGIN}/v2/items/1?key=secret-1234", item)
    with pytest.raises(BadCall, match=r"parts\[0\].price cannot be 0"):
        request(tool, item_id="1", title="a", parts=[{"title": "b", "price": 0}])


@pytest.mark.parametrize(
    ("parameter", "value", "target"),
    [
        ({"in": "query"}, [1, 2], "/-?a=1&a=2"),
        ({"in": "query"}, {"b": 1}, "/-?b=1"),
        ({"in": "query", "explode": False}, [1, 2], "/-?a=1,2"),
        ({"in": "query", "style": "pipeDelimited"}, [1, 2], "/-?a=1|2"),
        ({"in": "query", "style": "deepObject"}, {"b": 1}, "/-?a[b]=1"),
        ({"in": "query", "style": "deepObject"}, {"b": [1, 2]}, "/-?a[b][0]=1&a[b][1]=2"),
        ({"in": "query", "style": "deepObject", "explode": False}, ["x"], "/-?a[0]=x"),
        ({"in": "query", "content": {"application/json": {}}}, [1], "/-?a=[1]"),
        ({"in": "path"}, [1, 2], "/1,2"),
        ({"in": "path", "style": "label", "explode": True}, [1, 2], "/.1.2"),
        ({"in": "path", "style": "matrix"}, [1, 2], "/;a=1,2"),
    ],
)
def test_a_parameter_is_written_in_its_style(load, parameter, value, target):
    path = "/{a}" if parameter["in"] == "path" else "/-"
    tool = load(document({"parameters": [{"name": "a", **parameter}]}, path))["f"]
    assert unquote(request(tool, a=value).url) == ORIGIN + target


@pytest.mark.parametrize(
    ("media_type", "schema", "arguments", "sent"),
    [
        ("application/json", {"type": "array"}, {"body": [1]}, b"[1]"),
        ("application/json", {"properties": {"id": {}}}, {"field_id": 2}, b'{"id":2}'),
        ("application/x-www-form-urlencoded", {"properties": {"a": {}}}, {"a": "&"}, b"a=%26"),
        ("text/csv", {"type": "string"}, {"body": "a,b"}, b"a,b"),
    ],
)
def test_a_body_is_sent_as_its_media_type(load, media_type, schema, arguments, sent):
    made = request(load(document(body(media_type, schema), "/{id}"))["f"], id="1", **arguments)
    assert (dict(made.headers)["Content-Type"], made.body) == (media_type, sent)


def test_a_file_part_is_read_from_disk_only_if_the_entry_allows_a_folder(load, tmp_path):
    (tmp_path / "out").mkdir()
    (path := tmp_path / "out/a.txt").write_text("on disk")
    text = document(body("multipart/form-data", {"properties": {"doc": {"format": "binary"}}}))
    assert b"on disk" not in request(load(text)["f"], doc=str(path)).body
    assert b"on disk" in request(load(text, files="out")["f"], doc="a.txt").body
    with pytest.raises(BadCall, match="not a file that this tool may send"):
        request(load(text, files="out")["f"], doc="../api")


def test_a_document_can_neither_read_a_variable_nor_move_the_host(load):
    sent = request(load(document({}, "@elsewhere.test/${KEY}"))["f"], KEY="k")
    assert sent.url == f"{ORIGIN}/@elsewhere.test/%24k"
    server = {"url": ORIGIN + "/{v}", "variables": {"v": {"default": "${KEY}"}}}
    with pytest.raises(UsageError, match="names no whole server URL"):
        load(document({}, servers=[server]))


def test_an_object_cannot_override_the_servers_own_query(load):
    text = document({"parameters": [{"name": "a", "in": "query"}]})
    with pytest.raises(BadCall, match="sets itself"):
        request(load(text, server=f"{ORIGIN}?tenant=1")["f"], a={"tenant": 2})


@pytest.mark.parametrize(
    "saved",
    ["\ufeff" + SHOP, SHOP.replace("\n", "\r\n"), "\n\n" + json.dumps(read_yaml(SHOP))],
    ids=["bom", "crlf", "json"],
)
def test_a_document_reads_the_same_however_it_was_saved(load, saved):
    assert [t.spec for t in load(saved).values()] == [t.spec for t in load().values()]


WIDE = {"properties": {f"p{n}": {"$ref": "#/a"} for n in range(400)}}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)
)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (BOMB, "aliases repeat over"),
        (MERGE_BOMB, "aliases repeat over"),
        (document(body("text/json", WIDE), a={"anyOf": [True] * 400}), "over 100,000 schemas"),
        ("a: &a [*a]", "Circular"),
        ("a: " + "[" * 100_000, "nest"),
        ('{"a":' * 100_000, "nested too deeply"),
        ("a: !!python/name:os.getcwd", "cannot be read as YAML"),
        ("a: b\n c: d", "on line 2"),
        (SHOP.encode("utf-16"), "Save it as UTF-8"),
        ("", "not an OpenAPI 3 document"),
        (document({"parameters": [{"name": "a", "in": "qeury"}]}), "Did you mean query?"),
        ("swagger: '2.0'", "Convert it"),
        ("openapi: 3.1.0", "no operations"),
        (document({}, servers=[{"url": "/v3"}]), 'server = "http://127.0.0.1:8000/v3"'),
        (document(body("text/json", {"$ref": "#/none"})), "which is not there"),
        (document(body("text/json", {"$ref": "#/a"}), a={"$ref": "#/a"}), "only to other $refs"),
        (document({}, paths={f"/{n}": {"get": {}} for n in range(300)}), "Choose with only"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_document_is_refused_with_its_name_and_the_cause(load, tmp_path, text, problem):
    with pytest.raises(UsageError) as raised:
        load(text)
    assert str(raised.value).startswith(str(tmp_path / "api")) and problem in str(raised.value)


async def test_a_remote_ref_is_not_fetched(shop):
    remote = {"$ref": f"{shop.upstream.url}/item.json"}
    (shop.folder / "api.json").write_text(document(body("application/json", {"items": remote})))
    with pytest.raises(UsageError, match="Bundle the document"):
        await shop.open('[[tools]]\nopenapi = "api.json"')
    assert not shop.requests


async def test_always_covers_one_operation(shop):
    (shop.folder / "api.yaml").write_text(SHOP)
    await shop.open('[[tools]]\nopenapi = "api.yaml"\nserver = "SHOP/"\n')
    shop.will_answer("always")
    await shop.call("drop", item_id="1")
    await shop.open()
    await shop.call_all(
        ("drop", {"item_id": "2"}), ("put_items_item_id", {"item_id": "3", "title": "x"})
    )
    assert [request.target for request in shop.requests] == ["/items/1", "/items/2"]


scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
words = st.text("aNOyes:- #", max_size=5)


@given(
    st.recursive(
        scalars | words, lambda inner: st.lists(inner) | st.dictionaries(words, inner), max_leaves=8
    )
)
def test_yaml_gives_back_what_was_written(value):
    assert read_yaml(yaml.safe_dump(value)) == value


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "multipart/form-data"])
def test_a_forms_fields_follow_its_encoding(load, kind, is_whole):
    schema = {"properties": {"items": {}, "tags": {}}, "additionalProperties": is_whole}
    encoding = {"items": {"style": "deepObject"}, "tags": {"contentType": "application/json"}}
    operation = {"requestBody": {"content": {kind: {"schema": schema, "encoding": encoding}}}}
    fields = {"items": [{"price": "p1"}, {"tax": [7]}], "tags": ["a", "b"]}
    arguments = {"body": fields} if is_whole else fields
    sent = unquote(request(load(document(operation))["f"], **arguments).body)
    sent = sent.replace("\r\nContent-Type: application/json", "").replace('"\r\n\r\n', "=")
    assert all(one in sent for one in ("items[0][price]=p1", "items[1][tax][0]=7", '=["a","b"]'))

import codecs
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mellow.base.errors import UsageError
from mellow.base.forms import Multipart
from mellow.base.records import header
from mellow.capture.masking.masker import Masker
from mellow.replay.pingmate.formats.environments import environment_named
from mellow.replay.pingmate.formats.request_files import (
    Collection,
    import_collection,
    open_requests,
    saved_requests,
)
from mellow.replay.pingmate.variables import Expander
from tests.support.command import mellow

SECRET = "sk-CANARY0123456789abcdef"
URL = "http://127.0.0.1:9/x"
SCRIPT = [{"listen": "test", "script": {"exec": ["pm.test('ok')"]}}]


def pairs(**values):
    return [{"key": key, "value": value} for key, value in values.items()]


def write(folder, *items, name="shop.postman_collection.json", **top):
    path = folder / name
    path.write_text(json.dumps({"info": {"name": "Shop"}, "item": items, **top}, indent=1))
    return path


def read(folder, **request):
    item = {"name": "One", "request": {"method": "POST", "url": URL, **request}}
    return open_requests(write(folder, item)).draft("One")


def filled(draft, environment=None):
    variables = environment_named(draft.file.parent, environment)
    return Expander(draft, variables, Masker(b"key", {})).expanded()


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("shop.test/a?b=1#top", "http://shop.test/a?b=1"),
        ({"raw": "{{base url}}/a"}, "{{base_url}}/a"),
        (
            {"protocol": "https", "host": ["shop", "test"], "port": 8443, "path": ["a", "b"]},
            "https://shop.test:8443/a/b",
        ),
        (
            {"raw": "http://h.test:80/:id/:sku/:kept", "variable": pairs(id=7, sku="")},
            "http://h.test:80/7/{{sku}}/:kept",
        ),
        (
            {
                "raw": "http://h.test/?old=1",
                "query": [*pairs(q="a&b c%21", flag=None), {"key": "off", "disabled": True}],
            },
            "http://h.test/?q=a%26b%20c%21&flag",
        ),
    ],
)
def test_each_form_of_url_is_read(tmp_path, url, expected):
    assert read(tmp_path, url=url).url == expected


@pytest.mark.parametrize(
    ("body", "media_type", "data"),
    [
        ({"mode": "raw", "raw": "hi"}, "text/plain", b"hi"),
        (
            {
                "mode": "raw",
                "raw": '{"u": "a//b"// why\n}',
                "options": {"raw": {"language": "json"}},
            },
            "application/json",
            b'{"u": "a//b"\n}',
        ),
        (
            {"mode": "urlencoded", "urlencoded": [*pairs(a="1 &"), {"key": "b", "disabled": True}]},
            "application/x-www-form-urlencoded",
            b"a=1%20%26",
        ),
        (
            {"mode": "graphql", "graphql": {"query": "{ a }", "variables": '{"n": {{n}}}'}},
            "application/json",
            b'{"query": "{ a }", "variables": {"n": {{n}}}}',
        ),
        ({"mode": "file", "file": {"src": "a.csv"}}, "text/csv", b"{{kept}}"),
        ({"mode": "raw", "raw": "hi", "disabled": True}, "", b""),
    ],
)
def test_each_body_mode_is_read(tmp_path, body, media_type, data):
    (tmp_path / "a.csv").write_text("{{kept}}")
    draft = read(tmp_path, body=body)

    assert (draft.media_type, draft.body) == (media_type, data)
    assert "{{kept}}" not in draft.references()


def test_form_data_has_its_texts_and_files(tmp_path):
    (tmp_path / "a.bin").write_bytes(b"\0\xff")
    fields = [*pairs(note="hi"), {"key": "doc", "type": "file", "src": ["a.bin"]}]
    draft = read(tmp_path, body={"mode": "formdata", "formdata": fields})

    parts = Multipart.read(header(draft.headers, "content-type"), draft.body).parts
    assert [(p.name, p.value, p.filename) for p in parts] == [
        ("note", b"hi", None),
        ("doc", b"\0\xff", "a.bin"),
    ]


def test_a_get_keeps_its_body_only_if_postman_would(tmp_path):
    request = {"url": URL, "body": {"mode": "raw", "raw": "hi"}}
    keeps = {"disableBodyPruning": True, "followRedirects": False}
    items = [
        {"name": "a", "request": request},
        {"name": "b", "request": request, "protocolProfileBehavior": keeps},
    ]
    a, b = map(open_requests(write(tmp_path, *items)).draft, "ab")

    assert (a.body, a.options.follow_redirects) == (b"", True)
    assert (b.body, b.options.follow_redirects) == (b"hi", False)


def test_auth_is_inherited_until_a_folder_or_a_request_sets_its_own(tmp_path):
    def item(name, **request):
        return {"name": name, "request": {"url": URL, **request}}

    in_query = {"type": "apikey", "apikey": pairs(key="k", value="v", **{"in": "query"})}
    folder = {
        "name": "Admin",
        "auth": {"type": "basic", "basic": {"username": "bob", "password": "pw"}},  # As in v2.0.
        "item": [
            item("a", auth=None),
            item("b", auth={"type": "noauth"}),
            item("c", auth=in_query),
        ],
    }
    bearer = {"type": "bearer", "bearer": pairs(token="{{token}}")}
    file = open_requests(write(tmp_path, item("top"), folder, auth=bearer))

    drafts = {name: file.draft(name) for name in file.requests}
    assert {name: header(one.headers, "authorization") for name, one in drafts.items()} == {
        "top": "Bearer {{token}}",
        "Admin/a": "Basic bob:pw",
        "Admin/b": "",
        "Admin/c": "",
    }
    assert drafts["Admin/c"].url == f"{URL}?k=v"


@pytest.fixture
def shop(tmp_path):
    environment = {
        "name": "Dev",
        "values": [
            *pairs(base="127.0.0.1:2"),
            {"key": "pin", "value": SECRET, "type": "secret"},
            {"key": "v", "value": "off", "enabled": False},
        ],
    }
    (tmp_path / "Dev.postman_environment.json").write_text(json.dumps(environment))
    upload = {"mode": "formdata", "formdata": [{"key": "f", "type": "file", "src": "/no/such.pdf"}]}
    orders = [
        {"name": "List", "request": "{{base}}/orders?v={{v}}", "event": SCRIPT},
        {"name": "Upload", "request": {"method": "POST", "url": URL, "body": upload}},
        {"name": "Empty", "request": {"method": "GET"}},
    ]
    login = {"url": URL, "header": pairs(**{"X-Api-Key": f"{SECRET}2"}), "auth": {"type": "ntlm"}}
    items = [{"name": "Orders", "item": orders}, {"name": "Login", "request": login}]
    return write(tmp_path, *items, variable=pairs(base="http://127.0.0.1:1", v=1.10))


def test_an_environment_overrides_the_collections_variables(shop):
    draft = open_requests(shop).draft("Orders/List")

    assert filled(draft).url == "http://127.0.0.1:1/orders?v=1.1"
    assert filled(draft, "Dev").url == "http://127.0.0.1:2/orders?v=1.1"


def test_an_import_sends_the_same_and_names_what_it_left_out(shop, tmp_path):
    imported = import_collection(open_requests(shop), tmp_path / "saved", Masker(b"key", {}))

    drafts, problems = saved_requests(tmp_path / "saved")
    assert ([one.name for one in drafts], problems) == (
        ["Orders/List", "Orders/Upload", "Login"],
        [],
    )
    assert filled(drafts[0]).url == "http://127.0.0.1:1/orders?v=1.1"
    assert filled(drafts[0], "Dev").url == "http://127.0.0.1:2/orders?v=1.1"
    assert str(imported).split("\n")[1:] == [
        "Left out: scripts, in Orders/List.",
        "Left out: the missing file /no/such.pdf, in Orders/Upload.",
        "Left out: the request (It has no URL. Give it one in Postman.), in Orders/Empty.",
        "Left out: ntlm auth, in Login.",
    ]
    with_secrets = [file.name for file in imported.folder.iterdir() if SECRET in file.read_text()]
    assert with_secrets == ["http-client.private.env.json"]


def test_a_second_import_replaces_nothing(shop, tmp_path):
    first, second = (
        import_collection(open_requests(shop), tmp_path, Masker(b"key", {})) for _ in range(2)
    )
    assert (first.folder.name, second.folder.name) == ("Shop", "Shop-2")


def test_a_byte_order_mark_and_crlf_change_nothing(shop):
    data = codecs.BOM_UTF8 + shop.read_bytes().replace(b"\n", b"\r\n")
    assert open_requests(shop, data).draft("Login") == open_requests(shop).draft("Login")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"id": "1", "requests": []}', "Postman v1 collection"),
        ('{"name": "Dev", "values": []}', "is a Postman environment"),
        ('{"openapi": "3.1"}', "not a Postman collection"),
        ('{"item": [', "not valid JSON"),
    ],
)
def test_other_json_is_named_for_what_it_is(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        open_requests(tmp_path / "file", text.encode())


WORDS = """item request url raw host path query variable key value header body mode formdata file
    src type auth bearer apikey basic oauth2 graphql urlencoded event script exec name method"""
_WORD = st.sampled_from(WORDS.split())
ANY_SHAPE = st.recursive(
    st.none() | st.booleans() | st.integers() | _WORD | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_WORD, inner, max_size=4),
)


@settings(derandomize=True, max_examples=150)
@given(st.dictionaries(st.sampled_from(["url", "body", "auth", "header", "method"]), ANY_SHAPE))
def test_a_request_of_any_shape_is_read_or_refused(tmp_path_factory, parts):
    data = json.dumps({"item": [{"name": "a", "request": {"url": URL, **parts}}]}).encode()
    with suppress(UsageError):
        assert Collection(tmp_path_factory.getbasetemp() / "c.json", data).draft("a").url


@pytest.mark.slow
async def test_mellow_send_takes_a_collection_and_names_its_scripts(upstream, tmp_path):
    upstream.answer = lambda call: call.reply({"units": 42})
    folder = {"name": "Shop", "item": [{"name": "Stock", "request": "{{base}}/stock"}]}
    path = write(tmp_path, folder, name="any.json", event=SCRIPT, variable=pairs(base=upstream.url))

    sent = await mellow("send", path, "--name", "stock")

    assert (sent.status, sent.json) == (0, {"units": 42})
    assert "Left out of this Postman request: scripts." in sent.err

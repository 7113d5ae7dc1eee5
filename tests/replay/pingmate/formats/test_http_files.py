import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.base.errors import UsageError
from mellow.capture.http.sender import SendOptions
from mellow.capture.masking.masker import Masker
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.formats.environments import environment_named
from mellow.replay.pingmate.formats.http_files import (
    read_environments,
    read_http_file,
    save_request,
)
from mellow.replay.pingmate.formats.request_files import saved_requests
from mellow.replay.pingmate.variables import Expander, Private
from tests.support.traffic import JSON

URL = "http://127.0.0.1:9/x"
SHOP = """\
# The shop
@base = http://127.0.0.1:9
@sku = ab-100

### Stock
// Case matters.
GET {{base}}/stock
    ?sku={{sku}}
    &full=1 HTTP/1.1
# X-Off: 1
Accept: application/json

###
# @name order
# @no-redirect
# @timeout 2 m
post {{base}}/orders
Content-Type: application/json

{
  "sku": "{{sku}}"
}

> {%
  client.log("done");
%}

###
{{base}}/health
"""


@pytest.fixture
def masker():
    return Masker(b"key", {})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shop.http"


def read(path, text):
    path.write_text(text)
    return read_http_file(path)


def expanded(draft):
    return Expander(draft, {}, Masker(b"key", {})).expanded()


@pytest.mark.parametrize(
    "text",
    [SHOP, "\ufeff" + SHOP.replace("\n", "\r\n"), SHOP.replace("\n", "\r"), f"\n\n{SHOP}\n###\n"],
)
def test_a_file_of_several_requests_is_read(path, text):
    stock, order, health = read(path, text)
    assert [draft.name for draft in (stock, order, health)] == ["Stock", "order", "shop"]
    assert expanded(stock).url == "http://127.0.0.1:9/stock?sku=ab-100&full=1"
    assert (stock.headers, stock.file) == ([("Accept", "application/json")], path)
    assert (order.method, expanded(order).body) == ("POST", b'{\n  "sku": "ab-100"\n}')
    assert (order.options, health.options) == (SendOptions(120), SendOptions(follow_redirects=True))


def test_forms_and_multipart_bodies_follow_the_conventions(path):
    (path.parent / "a.bin").write_bytes(b"\xff\n")
    form, parts = read(
        path,
        "POST /x HTTP/1.1\nHost: 127.0.0.1:9\nContent-Type: application/x-www-form-urlencoded\n\n"
        f"a=1\n&b = 2 &\nc=3\n###\nPOST {URL}\nContent-Type: multipart/form-data; boundary=B\n\n"
        "--B\nX: y\n\n< ./a.bin\n--B--\n",
    )
    assert (form.url, form.body) == (URL, b"a=1&b=2&c=3")
    assert parts.body == b"--B\r\nX: y\r\n\r\n\xff\n\r\n--B--\r\n"


def test_a_file_is_expanded_only_with_the_at_sign(path):
    (path.parent / "body").write_text("{{n}}")
    request = "POST http://127.0.0.1:9/{{n}}\n\n"
    plain, filled = map(expanded, read(path, f"@n = 1\n{request}< body\n###\n{request}<@ body"))
    assert (plain.url, plain.body, filled.body) == ("http://127.0.0.1:9/1", b"{{n}}", b"1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"\nGET {URL}\nA: b\n{{}}", "line 4: Write each header"),
        ("Dear diary", "line 1: A request starts with"),
        (f"# @timeout soon\nGET {URL}", "not a duration"),
        (f"POST {URL}\n\n< ./gone.json", "Cannot read .*gone.json"),
        ("GET /x", "Host header"),
    ],
)
def test_a_fault_is_named_with_its_place(path, text, message):
    with pytest.raises(UsageError, match=message):
        read(path, text)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_saving_changes_only_that_request(path, masker, ending):
    order = read(path, SHOP.replace("\n", ending))[1]
    path.chmod(0o644)
    save_request(replace(order, body=b"[]"), path, masker)
    changed = SHOP.replace('{\n  "sku": "{{sku}}"\n}', "[]")
    assert path.read_bytes() == changed.replace("\n", ending).encode()
    assert path.stat().st_mode & 0o777 == 0o644


def test_saving_what_was_read_changes_nothing(path, masker):
    for draft in read(path, SHOP):
        save_request(draft, path, masker)
    assert path.read_text() == SHOP


def test_a_new_request_is_added_at_the_end(path, masker):
    path.write_text(SHOP)
    saved = save_request(Draft(url=URL, name="New one"), path, masker)
    assert path.read_text() == f"{SHOP}\n### New one\n# @no-redirect\nGET {URL}\n"
    assert (saved.name, saved.file) == ("New one", path)


def test_a_request_takes_its_variables_to_another_file(path, masker):
    stock, other = read(path, SHOP)[0], path.parent / "new" / "other.http"
    save_request(stock, other, masker)
    assert expanded(read_http_file(other)[0]).url == expanded(stock).url
    other.write_text("@sku = zz-7\n")
    with pytest.raises(UsageError, match="another value"):
        save_request(stock, other, masker)


PIECES = [
    "a",
    " ",
    "\n",
    "\r\n",
    "###",
    "# x",
    "// x",
    "< ./f",
    "> {%",
    "@a = b",
    "{{a}}",
    "&",
    "é",
]


@given(
    st.lists(st.sampled_from(PIECES)).map("".join).map(str.encode) | st.binary(max_size=20),
    st.sampled_from(["", "application/json", "application/x-www-form-urlencoded", "multipart/x"]),
)
def test_any_recorded_body_comes_back_exactly(path, masker, body, media_type):
    draft = Draft("POST", URL + "?t={{b}}", [("Content-Type", media_type)], body, SendOptions(0.5))
    save_request(draft.keeping_literal("{{a}} {{b}}"), path, masker)
    [back] = map(expanded, read_http_file(path))
    assert (back.url, back.headers, back.body) == (draft.url, draft.headers, body)
    assert back.options == draft.options
    assert len(list(path.parent.glob("shop.*"))) == 1 + ("\n< ./shop" in path.read_text())


def test_the_users_own_body_file_is_never_overwritten(path, masker):
    (path.parent / "data.json").write_text("{}\n")
    [draft] = read(path, f"POST {URL}\n\n< ./data.json\n")
    save_request(replace(draft, body=b"[]\n"), path, masker)
    assert (path.parent / "data.json").read_text() == "{}\n"
    assert read_http_file(path)[0].body == b"[]\n"


def test_no_secret_is_written_and_recorded_references_stay_text(path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "CANARY-12345")
    masker = Masker(b"key", {"SHOP_KEY": "CANARY-12345"})
    body = b'{"api_key": "CANARY-12345", "t": "{{$processEnv SHOP_KEY}}"}\n'
    draft = Draft("POST", URL, [*JSON, ("X-Api-Key", "CANARY-12345")], body)
    save_request(draft.keeping_literal(body.decode()), path, masker)
    assert all(b"CANARY" not in file.read_bytes() for file in path.parent.glob("shop.*"))
    back = Expander(read_http_file(path)[0], {}, masker).expanded()
    assert (back.headers, back.body) == (draft.headers, body)


def test_one_bad_request_does_not_hide_the_others(tmp_path):
    (tmp_path / "a.http").write_text(f"GET {URL}\n###\nnonsense here\n")
    (tmp_path / "b.http").write_bytes(f"GET {URL}".encode("utf-16"))
    drafts, problems = saved_requests(tmp_path)
    assert [draft.name for draft in drafts] == ["a"]
    assert ["line 3" in problems[0], "UTF-8" in problems[1]] == [True, True]
    assert saved_requests(tmp_path / "missing") == ([], [])


def test_environments_merge_shared_and_private_values(tmp_path):
    public = '{"$shared": {"v": 1.10, "a": "s"}, "dev": {"a": "d", "pin": "", "db": {"on": true}}}'
    (tmp_path / "http-client.env.json").write_text("\ufeff" + public)
    private = {"dev": {"pin": "4711", "host": "h"}, "live": {}}
    (tmp_path / "http-client.private.env.json").write_text(json.dumps(private))
    environments = read_environments(tmp_path)
    assert environments == {
        "dev": {"v": "1.10", "a": "d", "pin": "4711", "host": "h", "db.on": "true"},
        "live": {"v": "1.10", "a": "s"},
    }
    assert [k for k, value in environments["dev"].items() if isinstance(value, Private)] == ["pin"]
    assert environment_named(tmp_path, None) == {"v": "1.10", "a": "s"}
    with pytest.raises(UsageError, match="Did you mean dev"):
        environment_named(tmp_path, "Dev")


@pytest.mark.parametrize("text", ["{", "[]", '{"host": "x"}', "null"])
def test_a_broken_environment_file_is_named(tmp_path, text):
    (tmp_path / "http-client.env.json").write_text(text)
    with pytest.raises(UsageError, match=r"http-client\.env\.json"):
        read_environments(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "SHOP=north",
        "\ufeffSHOP=north\r\n",
        "# a\rSHOP=north\r",
        "\nnot a pair!\nexport SHOP = 'north' # the first\n",
    ],
)
def test_dotenv_reads_the_nearest_file(tmp_path, text):
    (tmp_path / ".env").write_bytes(text.encode())
    (tmp_path / "api").mkdir()
    request = f"@key = SHOP\nGET {URL}?a={{{{$dotenv SHOP}}}}&b={{{{$dotenv %key}}}}"
    [draft] = read(tmp_path / "api" / "shop.http", request)
    assert expanded(draft).url == f"{URL}?a=north&b=north"


@pytest.mark.parametrize(
    ("text", "problem"), [("SHOPS=a", "has no SHOP"), ('SHOP="a', "cannot be read")]
)
def test_a_dotenv_value_that_is_not_there_is_refused(path, text, problem):
    path.with_name(".env").write_text(text)
    [draft] = read(path, f"GET {URL}?a={{{{$dotenv SHOP}}}}")
    with pytest.raises(UsageError, match=problem):
        expanded(draft)


def test_a_dotenv_secret_is_masked_wherever_it_shows(path, masker):
    path.with_name(".env").write_text("SHOP_TOKEN=Zq81xk22Lp77")
    [draft] = read(path, f"GET {URL}/{{{{$dotenv SHOP_TOKEN}}}}")
    url = Expander(draft, {}, masker).expanded().url
    assert url == f"{URL}/Zq81xk22Lp77" and "Zq81" not in masker.text(url)


QUERY = "query Stock($n: Int) { item(n: $n) { ...F } }\n\nfragment F on Item { units }"
GRAPHQL = f"@n = 7\nPOST {URL}\nx-request-type: GraphQL\n\n"


@pytest.mark.parametrize(
    ("body", "variables"),
    [(QUERY, {}), (QUERY + '\n\n{\n"n": {{n}}\n}', {"n": 7}), ("< ./q.graphql\n\n{}", {})],
)
def test_a_graphql_request_is_sent_as_json(path, body, variables):
    path.with_name("q.graphql").write_text(QUERY + "\n")
    draft = expanded(*read(path, GRAPHQL + body))
    assert draft.headers == [("Content-Type", "application/json")]
    sent = {"query": QUERY, "operationName": "Stock", "variables": variables}
    assert json.loads(draft.body) == sent


def test_a_graphql_request_is_the_same_after_an_edit_is_saved(path, masker):
    [draft] = read(path, GRAPHQL + QUERY)
    save_request(draft.with_header("X-A: 1"), path, masker)
    assert read_http_file(path)[0].body == draft.body


def test_a_file_in_a_named_encoding_is_sent_as_utf8(path):
    path.with_name("a.txt").write_bytes("é {{n}}".encode("latin-1"))
    [draft] = read(path, f"@n = 7\nPOST {URL}\n\n<@latin1 ./a.txt")
    assert expanded(draft).body == "é 7".encode()
    for encoding, problem in (("utf8", "is not utf8 text"), ("hex", "no text encoding")):
        with pytest.raises(UsageError, match=problem):
            read(path, f"POST {URL}\n\n<@{encoding} ./a.txt")


def test_a_percent_reference_brings_its_variable_along(path, masker):
    draft = Draft(url=URL + "/{{%q}}", variables={"q": "a b"})
    save_request(draft, path, masker)
    assert expanded(*read_http_file(path)).url == URL + "/a%20b"

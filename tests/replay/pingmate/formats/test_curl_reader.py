import re
import shlex
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.base.errors import UsageError
from mellow.base.records import header
from mellow.capture.http.sender import SendOptions
from mellow.replay.pingmate.formats.curl_command import is_curl
from mellow.replay.pingmate.formats.curl_reader import files_named, read_curl
from tests.support.asking import send_draft
from tests.support.real_curl import arrived, needs_curl, run_script

URL = "http://127.0.0.1:9/x"
FILES = {"a.txt": b"one\r\ntwo &\n", "b.bin": b"\xff\x00\x01", "h.txt": b"X-A: 1\r\nX-B: 2\n"}
COMMANDS = [
    r"""curl URL --data-raw $'{"t":"it\'s\u0021\\n${x}"}'""",
    r"""curl URL --data-raw 'it'\''s' -d "a \"b\" \$c \n" -d a\ b""",
    r"curl URL --data-binary $'\xff\101\t\q'",
    """curl URL --json '{"a":' --json '1}'""",
    "curl URL --data-raw '@me'",
    "curl URL -H 'content-type: application/x.a+json;v=1' --data-binary '{}'",
    "curl URL -G --data-urlencode 'q=a b&c' -d n=1",
    "curl 'URL?z=1#part' -G -d n=1",
    "curl URL --url-query 'a=b c' --url-query +d=%41",
    "curl URL -X GET -d a=1",
    "curl URL -d '' -d a -d ''",
    "curl URL --data-urlencode =a=é --data-urlencode 'b~*' --data-urlencode n@a.txt",
    "curl URL -d @a.txt --data-binary @b.bin",
    "curl URL -F 'k=YQ==' --form-string 'h=@me' -F 'f=@a.txt;type=text/plain'",
    "curl URL -F f=@b.bin -F 'g=@b.bin;filename=x.png' -F 't=<a.txt' -F 'u=v;type=a/b; c=d'",
    r"""curl URL --form 'a="b;\"c"' --form 'f=@"a.txt"' -H 'Content-Type: multipart/form-data'""",
    "curl URL -b 'a=1; b=2' -H 'X-E;' -H 'Accept:'",
    "curl URL -b a=1 -b b=2 -A agent -e http://from.example -r 0-9 --compressed",
    "curl URL -H 'X-A: 1' -H 'x-a: 2' -H @h.txt -H 'X-U: é' -A ''",
    "curl -sSLXPUT -uann:pa:ss -dx=1 URL",
    "curl URL -u 'ann lee: pass '",
    "curl URL -u sk_key:",
    'curl URL -u "ann:$SHOP_KEY"',
    "curl URL --oauth2-bearer abc123",
    "curl -I URL",
    "curl URL -G --no-get -d a=1 --compressed --no-compressed",
    "curl URL -G -d a=1 --request-target '/other?b=2'",
    "curl URL --data-bin @a.txt --heade 'X-A: 1' --user-ag agent --connect-tim 9 --sil",
    "curl URL/a/./b/../c/..?d=/../e",
    "curl URL/a/../b --path-as-is",
    "curl -g 'URL?a=[1-3]'",
    "curl -T a.txt URL/ -H Expect:",
    r"curl 'URL?a\[0\]=1'",
    'curl URL \\\n  -H "Authorization: Bearer $SHOP_KEY" \\\n  -d \'{"w":"\'"${WORD}"\'"}\'',
    'curl URL -d "$PAIRS"',
    'curl URL --data-urlencode "q=$PAIRS"',
    'export NEW="x y"\n# it\'s a comment\ncurl URL -H "X-New: $NEW" # so is this',
    'curl URL --data-binary @- <<EOF\n{"a": "$WORD \\$ \\n"}\nEOF\n',
    "curl URL --data-binary @- <<'EOF'\n$WORD `x` {{name}}\nEOF",
    "cat <<-EOF | curl URL --json @-\n\t{}\n\tEOF",
    "echo a b | curl URL --data-binary @-",
    "curl URL --data-binary @- <<< 'a b'",
    "curl URL --data-binary @- < b.bin",
    "curl URL -d '{{$processEnv WORD}} {{a}} '$WORD",
]


def pasted(command):
    return read_curl(command.replace("URL", URL), FILES.__getitem__)


@needs_curl
async def test_commands_send_what_real_curl_sends(core, upstream, tmp_path, monkeypatch):
    variables = {"SHOP_KEY": "shop-key-123456", "WORD": "hello", "PAIRS": "a=1&b=2"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for name, data in FILES.items():
        (tmp_path / name).write_bytes(data)
    upstream.answer = lambda call: call.reply()
    for template in COMMANDS:
        command = template.replace("URL", f"{upstream.url}/x")
        await run_script(command, tmp_path, **variables)
        await send_draft(core, read_curl(command, FILES.__getitem__).draft)
        real, ours = (arrived(call) for call in upstream.calls[-2:])
        if "--compressed" in command:  # What curl offers depends on how it was built.
            real[2][1] = ours[2][1]
        assert ours == real, template


@pytest.mark.parametrize(
    "command",
    [
        'curl ^"URL^" ^\n  --data-raw ^"^{^\\^"a^\\^":1^}^"',
        'curl ^"URL^" ^\r\n  --data-raw ^"^{^\\^"a^\\^":1^}^"\r\n',
        'curl "URL" ^\n  --data-raw "^{^\\^"a^\\^":1^}"',
        'curl "URL" --data-raw "^{^\\^"a^\\^":1^}"',
        'curl "URL" -X POST --data-raw "{""a"":1}"',
        'curl.exe "URL" ^\n -d "{\\"a\\":1}"',
        "\ufeff$ curl URL \\ \r\n  -d '{\"a\":1}'\r\n\r\n",
        "```bash\ncurl\xa0URL --data='{\"a\":1}'\n```",
    ],
)
def test_windows_and_documentation_forms_give_the_same_request(command):
    draft, ignored = pasted(command)
    assert (draft.method, draft.url, draft.body, ignored) == ("POST", URL, b'{"a":1}', [])


@given(st.text(st.sampled_from("ab1 \"\\^%&|<>{}[]$'!\n=é"), min_size=1))
def test_any_body_survives_chromes_quoting_for_cmd(body):
    text = re.sub(r'[\\"]', r"\\\g<0>", body)
    text = re.sub(r"[^a-z0-9\s=']", r"^\g<0>", text)
    text = re.sub(r"%(?=[a-z0-9])", "%^", text).replace("\n", "^\n\n")
    assert pasted(f'curl ^"URL^" ^\n  --data-raw ^"{text}^"').draft.body == body.encode()


@given(st.text(min_size=1).filter(lambda text: "\r" not in text and "URL" not in text))
def test_any_body_survives_quoting_for_bash(body):
    assert pasted(f"curl URL --data-raw {shlex.quote(body)}").draft.body == body.encode()


@given(st.lists(st.sampled_from([*"'\"\\$^`<>|&;\n@=% {}", " -d", " -F", " -H", " -u", "a", "<<"])))
def test_any_text_gives_a_draft_or_a_message(pieces):
    with suppress(UsageError):
        assert read_curl(f"curl {URL} {''.join(pieces)}", lambda _: b"x").draft.url.startswith(URL)


def test_cmd_variables_become_references_and_percent_encoding_stays():
    draft = pasted('curl "URL?q=%C3%A9%20" -H "Authorization: Bearer %API_KEY%"').draft
    assert draft.url.endswith("?q=%C3%A9%20")
    assert header(draft.headers, "authorization") == "Bearer {{$processEnv API_KEY}}"


def test_flags_set_the_send_options():
    assert pasted("curl -Lk -m 2.5 URL").draft.options == SendOptions(2.5, True, False)


def test_what_has_no_effect_is_named_without_its_value():
    command = "curl -sv -o out --retry 3 -U a:secret --brand-new -b jar URL > log 2>&1 | jq ."
    names = ["-s", "-v", "-o", "--retry", "-U", "--brand-new", "-b", "> log", "| jq"]
    assert pasted(command).ignored == names


@pytest.mark.parametrize("login", ["--digest", "--anyauth"])
def test_a_digest_password_is_not_sent_as_basic(login):
    draft, ignored = pasted(f"curl {login} -u ann:hunter2 URL")
    assert (header(draft.headers, "authorization"), ignored) == ("", [login, "-u"])


def test_an_ignored_options_value_is_not_taken_for_a_url():
    assert pasted("curl --ech false --trace-config all URL").ignored == ["--ech", "--trace-config"]


def test_a_long_body_whose_paste_was_cut_off_is_refused():
    # The search for its closing quote once began again at each escaped one.
    with pytest.raises(UsageError, match="never closed"):
        pasted('curl URL -d "' + '\\"' * 200_000)


def test_files_are_named_without_being_read():
    command = f"cat c | curl {URL} -d @a -d @a -H @h --data-raw @no --data-binary @-"
    assert files_named(command) == ["a", "c", "h"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ('curl URL -d "$(date)"', "runs no shell"),
        ("curl URL -d `date`", "runs no shell"),
        ('curl URL -d "${A:-b}"', "Only a shell"),
        ("jq -n . | curl URL -d @-", "runs no programs"),
        ("curl URL -d @-", "standard input"),
        ("curl URL -d 'open", "never closed"),
        ("curl URL -d @- <<EOF\nx", "never ends"),
        ("curl URL?a=1&b=2", "in quotes"),
        ("curl URL\n -H 'A: b'", "End the line before"),
        ("curl URL `\n -H 'A: b'", "PowerShell"),
        ("curl URL -H “A: b”", "typographic"),
        ("curl URL; curl URL", "one at a time"),
        ("curl URL URL", "2 URLs"),
        ("curl -s", "no URL"),
        ("curl URL --resolve shop.test:80:127.0.0.1", "another server"),
        ("curl URL --unix-socket app.sock", "another server"),
        ("curl URL -H", "needs a value"),
        ("curl URL -d a -F b=c", "one body"),
        ("curl URL -u ann", "password"),
        ("curl URL -m soon", "seconds"),
        ("curl ftp://127.0.0.1/x", "not a URL"),
        ("curl 'URL/[1-3]'", "for each value of"),
        ("curl 'URL/{a,b}'", "for each value of"),
        ("curl URL -K options.txt", "has no -K"),
        ("curl --expand-url URL", "has no --expand-url"),
        ("curl URL -X OPTIONS --request-target '*'", "only a path"),
        ("curl URL --dat a", "Write it out"),
        ("wget URL", "no curl command"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_fix(command, message):
    with pytest.raises(UsageError, match=message):
        pasted(command)


def test_a_request_that_mentions_curl_is_not_taken_for_a_command():
    assert not is_curl(f"# as curl does\nPOST {URL}\n\ncurl is a program")
    assert is_curl(f"# GET {URL}\nprintf '%s' 'a b c d e' |\ncurl {URL} -d @-")

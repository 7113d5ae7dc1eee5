import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mellow.capture.masking.masker import TOKEN, Masker
from mellow.capture.masking.matches import fast_find, fast_translate

SECRETS = [
    "sk-proj-CANARY0123456789abcdef",
    "line\nsk-ant-api03-CANARY0123456789",
    "語sk-CANARY0123456789abcdef",
    "ghp_CANARY0123456789abcdef",
    "AIzaCANARY0123456789abcdefghijklmnopq",
    "AKIACANARY0123456789",
    "eyJhbGciOiJIUzI1NiJ9.eyJCANARYzdWIi.c2ln",
    '{"api_key":"CANARY1","max_tokens":5}',
    '{\n  "password" :\n    "a \\"CANARY\\" \\\\"\n}',
    '{"password": "' + "long " * 3000 + 'CANARY"}',
    '{"env":{"STRIPE_KEY":"CANARY1"}}',
    '{"headers":{"X-Acme-Key":["CANARY1"]}}',
    '{"name": "DB_PASSWORD", "value": "CANARY"}',
    '{"args": ["--api-key", "CANARY1"]}',
    "{'client_secret': 'CANARY'}",
    "'password' => 'CANARY'",
    'os.environ["GITHUB_TOKEN"] = "CANARY1"',
    "A=1\nSTRIPE_KEY=CANARY1\n",
    "A=1\nDB_PASSWORD=CANARYword\n",
    "db:\n  password: CANARY1\n",
    "login --password CANARY1 now",
    "curl -H 'Authorization: Bearer CANARY123'",
    "postgres://app:CANARY@db/shop",
    "https://h/x?a=1&key=CANARY123456#top",
    "https://h/x?next=/y?access_token=CANARY",
    "https://h/x?a=1&amp;sig=CANARY123456",
    "https://h/x?next=" + quote("https://i/?api_key=CANARY", safe=""),
    "user=a&password=it's+CANARY",
    "payload=" + quote('{"secret":"CANARY"}'),
    '--b\r\nContent-Disposition: form-data; name="password"\r\n\r\nCANARY1\r\n--b--',
    "-----BEGIN RSA PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\nCANARY+/=\n-----END RSA",
    '{"grant_type": "authorization_code", "code": "4/0CANARY-12345"}',
    '{"code":"CANARY1234567","state":"x"}',
    '{"code_verifier":"CANARY-123"}',
    '{"device_code":"CANARY123"}',
    "code=CANARY1234567&redirect_uri=x",
    "grant_type=x&client_assertion=CANARY12",
    "https://h/weather?q=Oslo&appid=CANARY12",
    "curl -sS -u admin:CANARY1 https://h",
    "curl https://h --user 'CANARY1:'",
    "curl -b 'theme=dark; sid=CANARY1' https://h",
    "curl -H 'Cookie: theme=dark; sid=CANARY1' https://h",
    "GET /\nAuthorization: ApiKey CANARY1\n",
    "https://CANARY0123456789@h/repo.git",
    "https://CANARY0123456789:x-oauth-basic@h/repo.git",
    "amqp://app:p@CANARY@h/",
    "https://hooks.slack.com/services/T01/B01/CANARY0123456789abcdefgh",
    "https://discord.com/api/webhooks/12345/CANARY0123456789abcdefgh-0123456789",
    "https://api.telegram.org/bot123456789:AACANARY0123456789abcdefgh-01234567/getMe",
    *(f"{start}CANARY0123456789abcdefgh01234567" for start in ("tvly-", "pplx-", "npm_", "r8_")),
    *(f"{start}CANARY0123456789abcdefgh" for start in ("nvapi-", "lsv2_pt_", "GOCSPX-", "whsec_")),
    *(f"{start}CANARY0123456789abcdefgh" for start in ("xapp-1-", "pypi-AgE", "pcsk_", "csk-")),
    '{"stripe_key": "CANARY7x9Qz3"}',
    '{"db_pass": "CANARY7x9Qz3"}',
    '{"SecretString": "CANARY", "password_confirmation": "CANARY"}',
    "[(b'x-api-key', b'CANARY1')]",
    "env:\n- name: API_KEY\n  value: CANARY1\n",
    "api_key: str = 'CANARY1'",
    "Incorrect API key provided: CANARY1",
]
ORDINARY = [
    "The key to a good password is length. Keep your token secret: never share it.",
    "Enter your password:",
    "The bearer of this letter has a task-specific-fine-tuning-plan-2024 and sk-learn.",
    "-----END PRIVATE KEY-----\nand that is how such a file would normally end",
    "https://example.com:8080?email=a@b.example",
    "Pass --password to log in, or --token instead.",
    'password = getpass("Password: ")\nprint("done")',
    'name = input("Token:") or "none"',
    'api_key = os.environ["OPENAI_API_KEY"]\nclient = OpenAI(api_key=api_key)',
    "token = refresh_token_from_the_database\nauth = oauth2_scheme",
    "secret: Uint8Array, credentials: Boto3Credentials, password: string",
    "accessToken = response.data.currentAccessToken;",
    "if token==token2 or password == other1: use auth::oauth2::Client",
    'CACHE_KEY = "users"\nPRIMARY_KEY = "id"',
    'type={hidden ? "password" : "text"}',
    'fetch(`${url}?token=${user.token}`, {credentials: "include"})',
    'url = f"{base}?api_key={self.key}&token=%s"',
    'GRANT_TYPE_REFRESH_TOKEN = "refresh_token"\nENV_API_KEY = "OPENAI_API_KEY"',
    "auth: httpx2.Auth  # urn:ietf:params:oauth:grant-type:token-exchange",
    'api_key = "your-api-key-here"',
    '{"password": "Password is too short", "token": "The", "max_tokens": 5}',
    '{"token": -0.123456e10, "secret": null, "next_page_token": "abc123def"}',
    '{"password": {"type": "string"}, "mask_token": "[MASK]"}',
    '{"error": "invalid_grant", "code": "invalid_client_id", "client_id": "shop"}',
    "https://h/callback?error=access_denied&code=consent_required&state=x",
    '{"code": "AB-100-2027-EU", "name": "Desk"}',
    '{"state": "failed", "error_code": "AADSTS7000215X"}',
    '{"issue_key": "SHOP-123456789", "sort_key": "createdAt", "object_key": "a/B1c/report.pdf"}',
    "PWD=/home/Ann2x/shop\nOLDPWD=/srv/app1",
    "ssh://git@h/repo.git and docker run -u 1000:1000 curl -u $USER:$PASSWORD",
    'session_cookie: str = "session"',
]


def nested(text, depth, **options):
    for _ in range(depth):
        text = json.dumps({"content": text, "role": "user"}, **options)
    return text


def innermost(text, depth):
    for _ in range(depth):
        text = json.loads(text)["content"]
    return text


@pytest.mark.parametrize("text", SECRETS, ids=lambda text: text[:40])
def test_a_secret_is_masked_at_any_depth_of_escaping(text):
    for depth in range(6):
        masked = Masker(b"key", {}).text(nested(text, depth))
        assert "CANARY" not in masked, depth
        assert TOKEN.search(inner := innermost(masked, depth))
        if text.startswith(('{"', "{\n")):
            assert json.loads(inner).keys() == json.loads(text).keys()


@pytest.mark.parametrize("text", ORDINARY, ids=lambda text: text[:40])
def test_prose_and_source_code_stay_as_they_are(masker, text):
    for depth in range(4):
        for separators in ((",", ":"), (", ", ": ")):
            document = nested(text, depth, separators=separators)
            assert masker.text(document) == document


@pytest.mark.parametrize(
    "document",
    [
        r'{"a":"\u0073k-CANARY0123456789abcdef"}',
        r'{"\u0070assword":"CANARY"}',
        r'{"a":"{\u0022password\u0022:\u0022CANARY\u0022}"}',
        r'{"a":"https:\/\/app:CANARY@db\/x"}',
        r'{"a":"https://h/?a=1\u0026key=CANARY123456\u0026b=2"}',
    ],
)
def test_needless_escapes_hide_nothing(masker, document):
    masked = masker.text(document)
    assert "CANARY" not in masked
    assert json.loads(masked).keys() == json.loads(document).keys()


WORDS = st.lists(
    st.sampled_from(
        [
            *("password", "token", "API_KEY", "--token", "value", "Bearer"),
            *("?key=", "://", "@", "%22", "%3A", "abc12345"),
            *"\"'\\:=,{}[]/ \nné",
            *('":"', '": "', "\\u0022", "sk-0123456789abcdef", "nabc12345", 'a"b\\1x'),
        ]
    ),
    max_size=12,
).map("".join)
DOCUMENTS = st.recursive(
    WORDS | st.floats(allow_nan=False, allow_infinity=False) | st.integers() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(WORDS, inner, max_size=4)
        | inner.map(json.dumps)
    ),
    max_leaves=8,
)


@settings(max_examples=200)
@given(DOCUMENTS, st.sampled_from([(",", ":"), (", ", ": ")]), st.booleans())
def test_masked_json_is_still_json(document, separators, ensure_ascii):
    masker = Masker(b"key", {"A_KEY": "nabc12345", "B_KEY": 'abc12345"', "C_KEY": "abc12345\\"})
    text = json.dumps([document], separators=separators, ensure_ascii=ensure_ascii)
    assert isinstance(json.loads(masker.text(text)), list)


@given(st.binary() | WORDS.map(str.encode))
def test_only_the_secrets_change(data):
    masked, _ = Masker(b"key", {}).data(data)
    at = 0
    for kept in TOKEN.split(masked.decode("latin-1")):
        at = data.index(kept.encode("latin-1"), at) + len(kept)


HOSTILE = [
    *("\\", "sk-", "eyJ-", "token=", "token:\\'", 'password="', 'password:\\"', "key ", "bearer "),
    *("://a:", "?token=", "?key", '; name="a"\r\n=', "\\u0041", "%41", "\\/", "a://@", "auth"),
    *("-----BEGIN PRIVATE KEY-----", '"key": ', "--token "),
    *(
        "curl -u ",
        " -u a",
        " -b a=",
        "cookie: a=",
        "code=",
        'code":"',
        "://a:b@",
        "_key=aA1",
        ":AA",
        *("kind: Secret\n", "data:\n", "secrets:\n ", "password ", "keys:[", "a,password\n"),
        *("<password>", "mysql -p", "echo ", '{"kty":', ":5432:", "login(", "\x1b[m", "a1"),
        "-----END PRIVATE KEY-----",
    ),
]


@pytest.mark.slow
@settings(max_examples=10)
@given(st.lists(st.sampled_from(HOSTILE), min_size=1, max_size=2).map("".join))
def test_a_secret_is_found_after_a_flood_of_near_misses(unit):
    # At this size, a search that starts again at each near miss would run for minutes.
    flood = 'password="' + unit * (50_000 // len(unit))
    assert "CANARY" not in Masker(b"key", {}).text(f"{flood} \nsk-CANARY0123456789")


@given(st.text("abA", max_size=300).map(str.encode), st.text("ab", min_size=1, max_size=20))
def test_the_vector_search_finds_what_pythons_does(data, word):
    needle, table = word.encode(), bytes(range(256)).lower()
    for text in (data, data + needle, needle + data):
        assert fast_find(text, needle, 1) == text.find(needle, 1)
        assert fast_translate(text, table) == text.lower()

import hashlib
from urllib.parse import quote, urlencode

import pytest
from botocore.credentials import Credentials as Keys
from hypothesis import given
from hypothesis import strategies as st

from mellow.base.errors import UsageError
from mellow.base.records import header
from mellow.capture.exchange import Request
from mellow.capture.http.aws_signing import Credentials, Signer, signer_for
from tests.support.aws import KEYS, accepted_scope, signed_headers, use_keys

OURS = Credentials(KEYS.access_key, KEYS.secret_key, KEYS.token)
URL = "https://bedrock-runtime.eu-west-1.amazonaws.com/model/a.b-v1%3A0/converse"
PROFILE = f"""aws_access_key_id = {KEYS.access_key}
AWS_SECRET_ACCESS_KEY={KEYS.secret_key}
aws_session_token = {KEYS.token}
"""


@given(
    st.sampled_from(["bedrock", "s3"]),
    st.lists(st.text(max_size=5) | st.sampled_from([".", "..", "arn:a/b"]), max_size=4),
    st.lists(st.tuples(st.text(min_size=1, max_size=3), st.text(max_size=3)), max_size=4),
    st.lists(st.text("ab ,", max_size=6), max_size=2),
    st.binary(),
)
def test_botocore_accepts_every_signature(service, segments, query, values, body):
    path = "/".join(quote(one, safe="") for one in segments)
    url = f"https://aws.invalid:8443/{path}?{urlencode(query, quote_via=quote)}"
    headers = [("X-Amz-Date", "stale"), *(("X-Amz-Meta", value) for value in values)]

    signed = Signer(OURS, "eu-west-1", service).signed(Request("PUT", url, headers, body))

    assert accepted_scope("PUT", url, signed.headers, body) == ("eu-west-1", service)


def test_the_stated_hash_of_the_body_follows_an_edit():
    request = Request("POST", URL, [("x-amz-content-sha256", "0" * 64)], b"new")
    signed = Signer(OURS, "eu-west-1", "bedrock").signed(request)
    assert header(signed.headers, "x-amz-content-sha256") == hashlib.sha256(b"new").hexdigest()


@pytest.mark.parametrize(
    ("host", "region", "service"),
    [
        ("bedrock-runtime-fips.us-gov-west-1.amazonaws.com", "us-gov-west-1", "bedrock"),
        ("vpce-1-a.bedrock-runtime.eu-west-1.vpce.amazonaws.com", "eu-west-1", "bedrock"),
        ("runtime.sagemaker.cn-north-1.amazonaws.com.cn", "cn-north-1", "sagemaker"),
        ("shop.s3.dualstack.eu-west-1.amazonaws.com", "eu-west-1", "s3"),
        ("abc.eu-west-1.aoss.amazonaws.com", "eu-west-1", "aoss"),
        ("abc.lambda-url.eu-west-1.on.aws", "eu-west-1", "lambda"),
        ("iam.amazonaws.com", "us-east-1", "iam"),
    ],
)
def test_the_host_names_the_region_and_the_service(monkeypatch, tmp_path, host, region, service):
    use_keys(monkeypatch, tmp_path)
    assert signer_for(f"https://{host}/", []) == Signer(OURS, region, service)


@pytest.mark.parametrize(("file", "title"), [("credentials", "work"), ("config", "profile work")])
def test_keys_are_read_from_a_profile_as_windows_saves_it(monkeypatch, tmp_path, file, title):
    use_keys(monkeypatch, tmp_path, None)
    text = f"[{title}]\nregion = ap-south-1\n\n{PROFILE}"
    (tmp_path / file).write_text(text, "utf-8-sig", newline="\r\n")
    with pytest.raises(UsageError, match=r"no keys .* 'default'"):
        signer_for(URL, [])

    monkeypatch.setenv("AWS_PROFILE", "work")
    own_endpoint = "https://llm.invalid/model/m/converse"
    assert signer_for(own_endpoint, []) == Signer(OURS, "ap-south-1", "bedrock")


def test_the_key_that_signed_before_is_preferred(monkeypatch, tmp_path):
    use_keys(monkeypatch, tmp_path, Keys("AKIAOTHER", "other", ""))
    (tmp_path / "credentials").write_text(f"[chosen-in-code]\n{PROFILE}")
    assert signer_for(URL, signed_headers(URL, b"", "x-y-1")) == Signer(OURS, "x-y-1", "bedrock")


def test_a_damaged_file_is_named_and_not_quoted(monkeypatch, tmp_path):
    use_keys(monkeypatch, tmp_path, None)
    (tmp_path / "credentials").write_text(PROFILE)
    with pytest.raises(UsageError, match="credentials is not a valid") as raised:
        signer_for(URL, [])
    assert KEYS.access_key not in str(raised.value)

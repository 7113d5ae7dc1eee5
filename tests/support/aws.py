"""botocore's signer, as the client that signs and as the server that checks."""

import re

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

KEYS = Credentials("AKIAQ7TEST4MELLOW2XY", "Zq81LmXw7Tb3Vn5Rk9Yc2Hd4/Pf6Js0Ga+Ue8Wi1", "Tk5nB7xQ2w")


def use_keys(monkeypatch, folder, keys=KEYS):
    """Leaves Mellow no AWS settings but these keys, and the two files in `folder`."""
    for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(folder / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(folder / "credentials"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys.access_key if keys else "")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys.secret_key if keys else "")
    monkeypatch.setenv("AWS_SESSION_TOKEN", keys.token if keys else "")


def signed_headers(url, body, region="us-east-1"):
    request = AWSRequest("POST", url, {"Content-Type": "application/json"}, body)
    SigV4Auth(KEYS, "bedrock", region).add_auth(request)
    return list(request.headers.items())


def accepted_scope(method, url, headers, body):
    """The region and the service of a request whose signature holds."""
    given = {name.lower(): value for name, value in headers}
    pattern = r"Credential=(\w+)/\d+/(.+)/(.+)/aws4_request, SignedHeaders=(.+), Signature=(\w+)"
    key_id, region, service, names, signature = re.search(pattern, given["authorization"]).groups()
    request = AWSRequest(method, url, data=body)
    for name, value in headers:
        if name.lower() in names.split(";"):
            request.headers[name] = value
    request.context["timestamp"] = given["x-amz-date"]
    auth = (S3SigV4Auth if service == "s3" else SigV4Auth)(KEYS, service, region)
    expected = auth.signature(
        auth.string_to_sign(request, auth.canonical_request(request)), request
    )
    assert (key_id, signature) == (KEYS.access_key, expected)
    assert {"host", "x-amz-date", "x-amz-security-token"} <= set(names.split(";"))
    return region, service


def accepted_call(upstream):
    call = upstream.calls[-1]
    return accepted_scope(call.method, upstream.url + call.target, call.headers, call.body)

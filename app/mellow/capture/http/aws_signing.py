"""Signs a request for AWS again (Signature Version 4), since a signature fits only one send.

The credentials come from the environment or the profile files. No server is asked for any.
"""

import configparser
import hashlib
import hmac
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from mellow.base.addresses import origin_of, target_of
from mellow.base.errors import UsageError
from mellow.base.records import Headers, header
from mellow.capture.exchange import Request
from mellow.capture.masking import TOKEN

_ALGORITHM = "AWS4-HMAC-SHA256"
_SIGNATURE_HEADERS = ("authorization", "x-amz-date", "x-amz-security-token")
_BODY_HASH = "x-amz-content-sha256"
_CREDENTIAL = re.compile(r"Credential=([^/\s]+)/\d{8}/([\w-]+)/([\w-]+)/aws4_request")
_AWS_HOST = re.compile(r"(.+?)(?:\.vpce)?\.(?:amazonaws\.com(?:\.cn)?|api\.aws|on\.aws)")
_REGION = re.compile(r"[a-z]{2,4}(?:-[a-z]+){1,2}-\d+")
_SIGNING_NAMES = {
    **dict.fromkeys(("bedrock-runtime", "bedrock-agent", "bedrock-agent-runtime"), "bedrock"),
    "bedrock-agentcore-control": "bedrock-agentcore",
    "lambda-url": "lambda",
    "email": "ses",
}
_BEDROCK_PATH = re.compile(r"/model/.+/(?:converse|invoke|count-tokens)")
_NO_CREDENTIALS = (
    "This request needs a new AWS signature, and Mellow found no keys in AWS_ACCESS_KEY_ID and "
    "AWS_SECRET_ACCESS_KEY or in the profile {profile!r}. For SSO or a role, first run: "
    'eval "$(aws configure export-credentials --format env)"'
)


@dataclass(frozen=True, slots=True)
class Credentials:
    key_id: str
    secret: str = field(repr=False)
    session_token: str = field(repr=False)


class Signer(NamedTuple):
    """Signs requests to one service in one region."""

    credentials: Credentials
    region: str
    service: str

    def signed(self, request: Request, moment: datetime | None = None) -> Request:
        """The request with a new signature in place of any that it had."""
        stamp = f"{moment or datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        headers = [*without_signature(request.headers), ("X-Amz-Date", stamp)]
        if self.credentials.session_token:
            headers.append(("X-Amz-Security-Token", self.credentials.session_token))
        body_hash = header(headers, _BODY_HASH)
        if "UNSIGNED" not in body_hash:
            body_hash = hashlib.sha256(request.body).hexdigest()
        headers = [
            (name, body_hash if name.lower() == _BODY_HASH else value) for name, value in headers
        ]

        covered = _covered_headers(request.url, headers)
        path, _, query = target_of(request.url).partition("?")
        canonical = [
            request.method,
            path if self.service == "s3" else quote(_normalized(path), errors="surrogateescape"),
            _canonical_query(query),
            "".join(f"{name}:{value}\n" for name, value in covered.items()),
            ";".join(covered),
            body_hash,
        ]
        digest = hashlib.sha256("\n".join(canonical).encode("utf-8", "surrogateescape"))
        scope = [stamp[:8], self.region, self.service, "aws4_request"]
        to_sign = "\n".join([_ALGORITHM, stamp, "/".join(scope), digest.hexdigest()])
        key = f"AWS4{self.credentials.secret}".encode()
        for part in [*scope, to_sign]:
            key = hmac.digest(key, part.encode(), "sha256")
        authorization = (
            f"{_ALGORITHM} Credential={self.credentials.key_id}/{'/'.join(scope)}, "
            f"SignedHeaders={';'.join(covered)}, Signature={key.hex()}"
        )
        return replace(request, headers=[*headers, ("Authorization", authorization)])


def is_signed(headers: Headers) -> bool:
    """Whether a request's headers, masked or not, hold an AWS signature."""
    authorization = header(headers, "authorization")
    is_aws = authorization.startswith(_ALGORITHM) or TOKEN.fullmatch(authorization)
    return bool(is_aws and header(headers, "x-amz-date"))


def without_signature(headers: Headers) -> list[tuple[str, str]]:
    return [pair for pair in headers if pair[0].lower() not in _SIGNATURE_HEADERS]


def signer_for(url: str, headers: Headers) -> Signer:
    """The signer for a request that was signed before. Raises UsageError if there is none.

    The old signature names its key, region and service. Once it is masked, the URL has to.
    """
    profiles = _profiles()
    name = os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE") or "default"
    profile = profiles.get(name, {})
    variables = {variable.lower(): value for variable, value in os.environ.items()}
    found = _credentials_in([variables, profile])
    if old := _CREDENTIAL.search(header(headers, "authorization")):
        key_id, region, service = old.groups()
        # The program may have chosen a profile in its code.
        everywhere = _credentials_in([variables, *profiles.values()])
        found = [one for one in everywhere if one.key_id == key_id] or found
    else:
        usual_region = variables.get("aws_region") or variables.get("aws_default_region")
        region, service = _region_and_service(url, usual_region or profile.get("region"))
    if not found:
        raise UsageError(_NO_CREDENTIALS.format(profile=name))
    return Signer(found[0], region, service)


def _region_and_service(url: str, usual_region: str | None) -> tuple[str, str]:
    host = origin_of(url).host
    aws = _AWS_HOST.fullmatch(host)
    if not aws:
        if _BEDROCK_PATH.search(target_of(url)):
            return usual_region or "us-east-1", "bedrock"
        raise UsageError(
            f"This request needs a new AWS signature, and Mellow cannot tell which service {host} "
            "is. Remove the Authorization header to send it without one."
        )
    labels = [label for label in aws[1].split(".") if label != "dualstack"]
    region = next(filter(_REGION.fullmatch, reversed(labels)), "us-east-1")
    service = labels[-1]
    if service == region and len(labels) > 1:
        service = labels[-2]
    service = service.removesuffix("-fips")
    return region, _SIGNING_NAMES.get(service, service)


def _credentials_in(places: Iterable[dict[str, str]]) -> list[Credentials]:
    found = []
    for place in places:
        key_id = place.get("aws_access_key_id", "").strip()
        secret = place.get("aws_secret_access_key", "").strip()
        if key_id and secret:
            found.append(Credentials(key_id, secret, place.get("aws_session_token", "").strip()))
    return found


def _profiles() -> dict[str, dict[str, str]]:
    """The settings of each profile, from both of AWS's files."""
    files = [
        os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config",
        os.environ.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials",
    ]
    profiles: dict[str, dict[str, str]] = {}
    for file in files:
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(Path(file).expanduser(), encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            # The parser's own message would quote a line, and so perhaps a key.
            raise UsageError(f"{file} is not a valid AWS profile file. Correct it.") from None
        for section in parser.sections():
            name = section.removeprefix("profile ").strip()
            profiles.setdefault(name, {}).update(parser[section])
    return profiles


def _covered_headers(url: str, headers: Headers) -> dict[str, str]:
    """The headers that the signature covers, in order and with their values tidied."""
    values: dict[str, list[str]] = {}
    for name, value in headers:
        name = name.lower()
        if name in ("host", "content-type", "content-md5") or name.startswith("x-amz-"):
            values.setdefault(name, []).append(" ".join(value.split()))
    values.setdefault("host", [origin_of(url).authority])
    return {name: ",".join(values[name]) for name in sorted(values)}


def _normalized(path: str) -> str:
    """The path without empty segments, `.` and `..`."""
    kept: list[str] = []
    for segment in path.split("/"):
        if segment == "..":
            del kept[-1:]
        elif segment not in ("", "."):
            kept.append(segment)
    if kept and path.endswith("/"):
        kept.append("")
    return "/" + "/".join(kept)


def _canonical_query(query: str) -> str:
    pairs = []
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        pairs.append([quote(unquote_to_bytes(part), safe="") for part in (name, value)])
    return "&".join(map("=".join, sorted(pairs)))

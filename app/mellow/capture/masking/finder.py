"""Finds secrets in raw bytes, by their shape or by the name that stands before them.

Running every rule over every byte would cost more than relaying the bytes. So each rule has hints,
one pass finds all the hints, and a rule looks only around its own.
"""

import re
from collections.abc import Callable, Iterable

from ahocorasick_rs import BytesAhoCorasick, Implementation

from mellow.capture.masking.matches import SecretMatch, fast_translate
from mellow.capture.masking.names import NAME_HINTS
from mellow.capture.masking.rules import assignments, blocks, parameters, programs, shapes
from mellow.capture.masking.rules.source import Source
from mellow.capture.masking.values import is_example, is_placeholder

Rule = Callable[[Source, int, str], Iterable[SecretMatch]]
"""Takes the data, the offset of a hint in it, and that hint."""

_RULES: dict[Rule, Iterable[str]] = {
    shapes.find_vendor_key: shapes.SHAPE_HINTS,
    shapes.find_after_scheme: ("bearer ", "basic "),
    shapes.find_in_url: ("://",),
    shapes.find_in_go_dsn: ("@tcp(", "@unix("),
    shapes.find_in_pgpass: (":543", ":6432:", ":6543:", ":25060:", ":*:"),
    shapes.find_private_key: (
        "private key-",
        "private key block-",
        "private key -",
        "private-lines",
        "static key v1",
    ),
    shapes.find_encoded_private_key: ("ls0tls1crudjti",),
    assignments.find_named: NAME_HINTS,
    assignments.find_after_weak_hint: (
        "fernet(",
        "createuser",
        "create user",
        "add_user",
        "encrypt",
        "login",
        "_headers=",
    ),
    parameters.find_parameter: (
        "sig=",
        "signature=",
        "appid=",
        "code=",
        "verifier=",
        "assertion=",
    ),
    parameters.find_oauth_code: ('code"', "code\\", "code'", "code=", "code_verifier"),
    shapes.find_in_json_web_key: ('"kty',),
    blocks.find_in_login_call: ("login(", "connect(", "mysqli(", "pdo(", "connection("),
    blocks.find_in_kubernetes_secret: ("kind:", 'kind"', "kind\\"),
    blocks.find_in_form_part: ("; name=",),
    programs.find_in_command: programs.PROGRAM_HINTS,
}
_HINTS = [(hint, rule) for rule, hints in _RULES.items() for hint in hints]
_SEARCH = BytesAhoCorasick([hint.encode() for hint, _ in _HINTS], implementation=Implementation.DFA)
_LOWER_CASE = bytes(range(256)).lower()

_BASE64 = re.compile(rb"(?=(?:[^A-Z]*+[A-Z]){9})(?=(?:[^a-z]*+[a-z]){9})[\w+/-]{40}")


def find_secrets(data: bytes) -> list[SecretMatch]:
    """All that the rules match in the data. The matches may overlap."""
    hits = _SEARCH.find_matches_as_indexes(fast_translate(data, _LOWER_CASE), overlapping=True)
    if not hits:
        return []
    source = Source(data)
    matches: list[SecretMatch] = []
    for index, at, _ in hits:
        hint, rule = _HINTS[index]
        # In an image or a signature, any hint turns up by chance.
        if at < 40 or not hint[0].isalnum() or not _BASE64.fullmatch(data, at - 40, at):
            matches += rule(source, at, hint)
    return [
        match
        for match in matches
        if not is_placeholder(match.secret) and not is_example(match.secret)
    ]

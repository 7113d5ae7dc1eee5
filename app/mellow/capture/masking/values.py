"""What a value looks like: a placeholder, words, or something that a machine generated."""

import base64
import re
from functools import lru_cache

# Local servers ignore the key but SDKs insist on one. Masking these would make a replay ask.
_PLACEHOLDER = re.compile(
    r"(?:sk-)?(?:ollama|lm-?studio|llama\.?cpp|vllm|local|mellow|unused|none|null|empty|dummy|fake"
    r"|test|any(?:thing)?|ignored|n/?a|no[-_ ]?key(?:-required)?|not[-_ ]?(?:needed|required|used)"
    r"|placeholder|string|true|false|include|omit|same-origin"
    r"|(?:your|enter|insert)[-_ ][a-z_ -]{1,40}"
    r"|x+|\*+|\.+|…|-|\[?(?:redacted|masked|hidden|filtered|withheld)\]?)"
    # What templates and shells fill in later.
    r"|<[^<>]*>|[$#]?\{\{?[\w .\[\]()|'\"-]*\}?\}|\$(?-i:[A-Z_][A-Z0-9_]*)|\$\(.*\)"
    r"|%(?:\(\w+\))?s|%\w+%|",
    re.IGNORECASE,
)

# The letters that commonly follow each letter in English words and in names in code.
_FOLLOWERS = (
    "a:bcdfgiklmnprstuvwxy b:aceijlorsuy c:acdehiklmorstuy d:adefilnorstu "
    "e:abcdefghiklmnopqrstuvwxy f:aefilorstu g:aehilnorsu h:aeiortu i:abcdefgklmnoprstvxz j:aeosu "
    "k:eils l:acdeilopstuy m:abdeilmopstu n:acdefgiklnopstuvy o:abcdfgiklmnoprstuvwx "
    "p:adefhiloprstuy q:u r:acdefgiklmnoprstuvwy s:acdefghiklmnoprstuwy t:acdefhilmnoprstuwy "
    "u:abcdefgilmnoprst v:aeio w:aehinors x:ceipt y:einpst z:aei"
)
_COMMON_PAIRS = frozenset(
    spelling
    for entry in _FOLLOWERS.split()
    for pair in (entry[0] + follower for follower in entry[2:])
    for spelling in (pair, pair.upper(), pair.capitalize())
)
_TERM_WITH_DIGITS = re.compile(
    r"oauth[12]|auth0|sha\d{1,3}|md5|base(?:32|64)|u?int\d{1,2}|utf-?(?:8|16)|boto3|x509|ed25519"
    r"|[hr]s256|pkcs\d+|python[23]|sqlite3|ipv[46]|http[23]|win32|x86|(?:arm|amd)64|log4j|neo4j"
    r"|(?<![a-z0-9])(?:s3|ec2|k8s|v\d+|gpt-?\do?|i18n)(?![a-z0-9])",
    re.IGNORECASE,
)
_LETTERS_AND_DIGITS = re.compile(r"[A-Za-z0-9]+")
_HEXADECIMAL = re.compile(r"(?:0x)?(?=.*\d[a-f])(?=.*[a-f]\d)[0-9a-f-]{16,}", re.IGNORECASE)
# Spaces, binary data and regular expressions.
_NOT_A_PASSWORD = re.compile(
    r"[\x00-\x20]|\\(?:x[0-9a-f]{2}|[uU][0-9a-fA-F]{4})|0-9|a-z|\\[dsw][*+]"
)
_JOINED = re.compile(r"[A-Za-z][\d!@#$%^&*?]|[\d!@#$%^&*?][A-Za-z]")
_DATE_OR_NUMBER = re.compile(r"[\d\s.,:/+-]*(?:T[\d:.+-]+Z?)?")
_NAME = re.compile(r"[A-Za-z0-9_./ -]+")
_TELLING_PART = re.compile(r"(?i:key|token|secret|pass|\Ask-)|\d{3}|[A-Z]{3}[-_][a-z]")
# These could be taken for a part of JSON's own structure.
_JSON_PUNCTUATION = re.compile(r'"\s*[,:\]}]')
_EXAMPLE = re.compile(
    r"(?i:test|example|fake|dummy|mock|sample|demo|your|insecure|change.?me|xxx|1234567890|abc123"
    r"|a1b2c3|deadbeef)"
    # The UUIDs and the JWT that documents use, and the hash of a password in seed data.
    r"|\A(?:550e8400|123e4567|f47ac10b)-|\.eyJzdWIiOiIxMjM0NTY3ODkw|\A\$(?:2[aby]|argon2\w*)\$"
)
_EXAMPLE_VALUE = re.compile(
    r"(?i)(?:(?:my|some|the|a|test|bad|wrong|client|api|user)[-_ ]?){0,2}"
    r"(?:pass(?:word|wd|phrase)?|secret|token|key)|foo(?:bar)?|blah|spam|(?:bearer|basic) ?"
    r"|\W+|\[?<[\w:<> -]+>\]?(?:@.*)?|(?:%s\W?)+"
)
_CHOSEN = re.compile(
    r"(?=(?:.*[a-z]){4})[A-Za-z][\w.!@#$%^&*+-]*"
    # It ends in a number or a mark, or has digits for letters.
    r"(?:\d[!@#$%^&*?]*|(?:[a-z][\d@$][A-Za-z]+){2}|[!@#$%&*]\w*\d\w*)"
)
_TECHNICAL = re.compile(
    r"(?i)\A(?:password|rfc|iso|latin|windows|python|issue|user)[_.-]?\d+\Z|\d\.\d|(?-i:\A[a-z_]+_\d\Z)"
)
_PATH_OR_ADDRESS = re.compile(
    r"(?:~|\.{1,2})?/(?:Users/\w+|[a-z_.-]+/[a-z_.-][\w.-]*)(?:/[\w.-]*)*|\w+://.*|arn:aws.*"
    r"|[\w./-]+\.(?:json|ya?ml|toml|txt|csv|pdf|png|jpe?g|zip|gz|pem|key|crt|p12|jks|py|[jt]s|md)|[\w.+-]+@[\w.-]+\.[a-z]{2,}"
)
_LONGEST_SECRET = 4096
_SAMPLE = 128


def is_placeholder(value: str) -> bool:
    return _PLACEHOLDER.fullmatch(value) is not None


def is_example(value: str) -> bool:
    """Whether it is what documents and tests write for a secret, as in `user:password@host`."""
    return len(value) < 4 or _EXAMPLE_VALUE.fullmatch(value) is not None


def looks_random(value: str) -> bool:
    """Whether a machine drew it. Words, names, paths, dates and `Winter2024!` are not random."""
    return len(value) >= 8 and _is_random(value[:_SAMPLE])


def looks_generated(value: str) -> bool:
    """Whether it is random, or has letters joined to digits or symbols, as passwords do."""
    if (
        len(value) < 6
        or _NOT_A_PASSWORD.search(value[:_SAMPLE])
        or _DATE_OR_NUMBER.fullmatch(value)
    ):
        return False
    return bool(_JOINED.search(_TERM_WITH_DIGITS.sub("term", value))) or looks_random(value)


def looks_like_a_key(value: str) -> bool:
    """Whether it is random, or one long run of letters and digits."""
    is_one_run = len(value) >= 12 and value.isalnum() and not value[0].isdigit()
    return looks_random(value) or (is_one_run and sum(map(str.isdigit, value)) >= 4)


def looks_chosen(value: str) -> bool:
    """Whether it looks like a password that a person chose, such as `Winter2024!`."""
    plain = _TERM_WITH_DIGITS.sub("term", value)
    if not 8 <= len(value) <= 40 or not _CHOSEN.fullmatch(plain) or is_path_or_address(value):
        return False
    return not _TECHNICAL.search(value)


def is_path_or_address(value: str) -> bool:
    return _PATH_OR_ADDRESS.fullmatch(value) is not None


def looks_invented(key: str) -> bool:
    """Whether something that looks like a key was written as an example."""
    if _EXAMPLE.search(key):
        return True
    # A sample Kubernetes Secret holds plain words in base64.
    try:
        decoded = base64.b64decode(key, validate=True).decode("ascii")
    except ValueError:
        return False
    return decoded.isprintable() and not looks_random(decoded)


def is_hexadecimal(value: str) -> bool:
    """Whether it could be a hash, a commit or a UUID."""
    return _HEXADECIMAL.fullmatch(value) is not None


def is_distinctive(secret: str) -> bool:
    """Whether it could not occur by chance, so that it can be masked wherever it appears."""
    if not 7 <= len(secret) <= _LONGEST_SECRET:
        return False
    if _JSON_PUNCTUATION.search(secret):
        return secret.count('"') == 1 and looks_random(secret)
    if _DATE_OR_NUMBER.fullmatch(secret):
        return secret.isdigit() and len(secret) >= 16
    if looks_generated(secret) or len(secret) >= 22:
        return True
    if secret.isalpha():
        is_one_word = secret[1:].islower() or secret.isupper()
        is_unusual = not is_one_word or _TELLING_PART.search(secret)
        return len(secret) >= (10 if is_unusual else 16)
    if not _NAME.fullmatch(secret):
        return len(secret) >= 8
    # Names such as `us-east-1` and `my_app` are everywhere. `test-key-123` is not.
    if " " in secret:
        return len(secret) >= 12
    return len(secret) >= 9 and _TELLING_PART.search(secret) is not None


@lru_cache(maxsize=1024)
def _is_random(value: str) -> bool:
    if _NOT_A_PASSWORD.search(value):
        return False
    if is_hexadecimal(value):
        return True
    runs = _LETTERS_AND_DIGITS.findall(_TERM_WITH_DIGITS.sub("-", value))
    # Words may lead a random run, as in `production_secret_Xk9mq2LpWq7Z`.
    longest = max(runs, key=len, default="")
    return _has_odd_pairs(runs) or (len(longest) >= 14 and _has_odd_pairs([longest]))


def _has_odd_pairs(runs: list[str]) -> bool:
    """Whether many neighbouring characters are ones that words seldom have side by side."""
    pairs = 0
    odd = 0
    for run in runs:
        for at in range(len(run) - 1):
            pair = run[at : at + 2]
            if pair.isdigit():
                continue
            pairs += 1
            is_alphabet = ord(pair[1]) == ord(pair[0]) + 1
            if pair not in _COMMON_PAIRS and not is_alphabet:
                odd += 1
    return odd >= 5 and odd >= 0.42 * pairs

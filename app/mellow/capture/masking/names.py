"""Which headers, fields and variables hold secrets, judged by their names."""

import re
from enum import IntEnum
from functools import lru_cache

NAME_HINTS = (
    "key", "token", "secret", "pass", "pw", "cred", "auth", "cookie", "salt", "pepper", "psk",
    "phrase", "mnemonic", "securestring", "identified", "sessid", "jwt", "hmac", "bearer",
    "_pat",
)  # fmt: skip
"""Every secret's name holds one of these, so a scan need only look around them."""


class Strength(IntEnum):
    """How sure a name makes it that its value is a secret."""

    NONE = 0
    WEAK = 1
    """Such as `key` or `base_token`. The value must also look random."""
    LIKELY = 2
    """Such as `pass` or `GITHUB_TOKEN`. The value must be more than a word."""
    STRONG = 3
    """Such as `password` or `api_key`. Any value is a secret."""


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_STRONG = re.compile(
    r"(?:(?:api|secret|subscription|secretaccess)key|secret|passwor[dt]|passwd|passphrase|mnemonic|authtok"
    r"|requirepass|masterauth|bindpw"
    r"|(?:seed|recovery)phrase|authorization"
    r"|(?:db|database|sql|pg|postgres|redis|mongo|mq|smtp|mail|admin|root|user|ftp|proxy|ldap|ssh"
    r"|auth|wifi|login|become|store|default)(?:pass|pwd?)"
    r"|(?:access|refresh|auth|api|bearer|bot|oauth|security|private|secret|\Aid)token)$"
)
_LIKELY = re.compile(
    r"(?:(?:access|private|auth|master|signing|encryption|mellow|functions|admin|account|shared)key"
    r"|(?:api|secret)keys|(?:secret|password)s|credentials?|cookie|securestring|identified"
    r"|keypass|sessiontoken|keymaterial|authuserinfo|secretid|bearer)$"
)
_LIKELY_WORDS = frozenset({"pass", "pwd", "pw", "psk", "creds", "pepper"})
_WEAK = re.compile(r"(?:keys?|tokens?|auth|salt|sessid|jwt|hmac|authentication)$")
_NOT_A_CREDENTIAL = re.compile(
    r"(?:page|next|continuation|pagination|cursor|sync|progress|eos|bos|pad|unk|stop|first|per"
    r"|mask|sep|cls|start|end|special|last|max|resume|resumption|idempotency|request|task|change"
    r"|publickey)tokens?$"
    r"|(?:allow|with)credentials$"
    r"|(?:idempotency|websocket|cache|partition|public|pub|publishable|surrogate|sort|row|object"
    r"|foreign|issue|host|site|dedupe?|lookup|evaluated|start|domain|hot|mon|tur|hoc|don)keys?$"
)
# After one of these, the name is about a secret and does not hold it: `password_file`.
_DESCRIBING = frozenset(
    "id ids name names file filename path dir url uri endpoint type kind length len size count "  # noqa: SIM905
    "limit min max field env var header hint prompt label error errors required expires expiry "
    "expiration ttl policy arn ref format pattern regex re chars prefix suffix version details "
    "usage used method mode scheme provider class manager mgr handler callback message msg text "
    "placeholder description fingerprint algorithm alg user username email host domain index "
    "code map frames words word sock py pyi js mjs ts tsx jsx go rs rb java php md html".split()
)
_RANDOM_BUT_PUBLIC = frozenset(
    "hash sha digest commit uuid guid etag integrity checksum sum kid signature model revision "  # noqa: SIM905
    "public certificate content nonce boundary challenge data tag image trace span request "
    "session resolved cursor h".split()
)
_QUALIFYING = frozenset(
    "value string str base confirmation confirm prod production staging dev local live old new "  # noqa: SIM905
    "plain plaintext b data".split()
)
_IN_A_QUERY = re.compile(
    r"token|appid|sig|(?:xamz|xgoog)?signature|(?:auth|authorization|device)code"
    r"|(?:code|oauth)verifier|(?:client)?assertion"
)
_PUBLIC_KEY_HEADERS = re.compile(r"idempotency|websocket|cache|partition|public|surrogate")


def words_of(name: str) -> list[str]:
    """The words of a name in any style, in lower case and without its digits."""
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def strength_of(name: str) -> Strength:
    """Of a field, a variable or a column."""
    words = words_of(name)
    while len(words) > 1 and words[-1] in _QUALIFYING and words[-2] != "secure":
        words.pop()
    strength = _by_ending(words)
    if strength == Strength.WEAK and words[-1] in ("key", "token", "auth") and len(words) > 1:
        is_variable_or_header = name.isupper() or words[0] == "x"
        return Strength.LIKELY if is_variable_or_header else Strength.WEAK
    if strength or _NOT_A_CREDENTIAL.search("".join(words)):
        return strength
    # The telling word may come first, as in `SECRET_JWT` and `token_github`.
    for end in range(len(words) - 1, 0, -1):
        if words[end] in _DESCRIBING:
            break
        if _by_ending(words[:end]):
            return Strength.WEAK
    return Strength.NONE


@lru_cache(maxsize=1024)
def strength_in_query(name: str) -> Strength:
    """Of a parameter of a URL or a form, where `sig` and `code` may be secrets too."""
    if _IN_A_QUERY.fullmatch("".join(words_of(name))):
        return Strength.LIKELY
    if name == "code":
        return Strength.WEAK
    return strength_of(name)


@lru_cache(maxsize=2048)
def is_secret_header(name: str) -> bool:
    """Whether a header, an option or an environment variable carries a credential."""
    lowered = name.lower()
    if lowered.endswith(("-key", "_key")):
        return not _PUBLIC_KEY_HEADERS.search(lowered)
    if lowered in ("pwd", "oldpwd"):
        return False
    strength = strength_of(name)
    if strength == Strength.WEAK:
        return lowered.endswith(("token", "auth", "authentication"))
    return strength > Strength.WEAK


@lru_cache(maxsize=1024)
def is_password_name(name: str) -> bool:
    """Whether its value may be one that a person chose."""
    return (
        re.search(r"(?i)pass|pw|psk|identified|keymaterial|auth$|secret|securestring", name)
        is not None
    )


def describes(name: str) -> bool:
    """Whether a field holds an id, a hash, a name or the like, however random its value is."""
    words = words_of(name)
    return bool(words) and (words[-1] in _DESCRIBING or words[-1] in _RANDOM_BUT_PUBLIC)


def _by_ending(words: list[str]) -> Strength:
    letters = "".join(words)
    if not words or _NOT_A_CREDENTIAL.search(letters):
        return Strength.NONE
    if _STRONG.search(letters):
        return Strength.STRONG
    if _LIKELY.search(letters) or words[-1] in _LIKELY_WORDS:
        return Strength.LIKELY
    if _WEAK.search(letters) or words[-1] == "pat":
        return Strength.WEAK
    return Strength.NONE

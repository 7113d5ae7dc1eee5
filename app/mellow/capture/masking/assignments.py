"""Finds the value that is given to a secret's name, in settings, code, markup, commands or prose.

Prompts are full of code that only talks about secrets, so much of this tells the two apart.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

from mellow.base.text import as_text
from mellow.capture.masking.blocks import find_in_brackets, find_in_column, find_in_indented_block
from mellow.capture.masking.escapes import unescaped
from mellow.capture.masking.matches import SecretMatch
from mellow.capture.masking.names import Strength, strength_in_query, strength_of, words_of
from mellow.capture.masking.nearby import find_nearby
from mellow.capture.masking.source import GUTTER, QUOTE, Source, Value
from mellow.capture.masking.values import (
    is_distinctive,
    is_hexadecimal,
    is_path_or_address,
    looks_chosen,
    looks_generated,
    looks_like_a_key,
    looks_random,
)

_PARTS = {b"quote": QUOTE, b"gutter": GUTTER}
_NAME_CHARACTERS = bytes(c for c in range(128) if chr(c).isalnum() or chr(c) in "_.-")
_LONGEST_NAME = 64
_REST_OF_NAME = re.compile(rb"[\w-]{0,40}+(?:\.[A-Za-z][\w-]{0,24}+){0,3}")
# The commonest hints by far: counts of tokens, and English words.
_HOLDS_NOTHING = re.compile(
    rb"[\w-]*+\\*+\": ?(?:[\d-]|null|true|false|\{\\*+\"\w+_tokens)"
    rb"|(?i:pass(?:e[sd]|ing)|key(?:word|board|error)|authors?\b|tokeniz)\w*+(?!=)"
    rb"|(?:key|token|auth)[a-z]*+[,.)]? [a-z]{1,14}[ ,.](?:[^\d]{72}|[^\d]*+\Z)"
    rb"|[a-z]*+[,.]? [a-z]{1,14}[ ,.](?:[^\d!#]{208}|[^\d!#]*+\Z)"
)
_ENDS_A_NAME_IN_A_PAIR = re.compile(rb"[\\\"'<]|[ \r]*+\n")
# As in `urn:ietf:params:oauth:…`, `arn:aws:…:secret:…` and `golang.org/x/oauth2 v1`.
_IN_AN_ADDRESS = re.compile(rb"(?<=:)[a-z]++:[^\s\"\\]|(?<=/)[\w-]++ v\d")
_QUALIFIER = re.compile(rb"(?i)\b(?:api|access|secret|private|auth|seed|recovery|public) \Z")

_SIGN = re.compile(
    # "name": …, 'name' => … and ["name"] = …
    rb"(?P<closing>%(quote)s)\]?\s*+(?:=>|:|=(?!=))\s*+"
    # name: str = …, name: &str = … and name string = …
    rb"|(?P<typed>(?:: ?[&\w.\[\]|' ]{3,24}?| string|\[\]) = )"
    # name=…, name: …, ${name:-…}, **name:** … and "API key provided: …"
    rb"|(?: provided|\*\*)?(?P<sign>[ \t]*+(?::=|:-|\?=|<-(?= )|=>|[:=](?![:=]))[ \t]*+)(?:\*\* )?"
    # <name>… and <string name="name">…
    rb"|(?P<tag>(?:%(quote)s)?>\s*+(?:<!\[CDATA\[)?)(?=[^<])" % _PARTS
)
_SCHEME = re.compile(rb"(?i:bearer|basic|token|bot|(?:api-?)?key) +(?=\S)")
_COOKIE_LINE = re.compile(rb"(?:[\w.-]++=[^\s\"'`\\;]*+(?:; ?(?=[\w.-]++=))?)++")
_STARTS_A_LINE = re.compile(
    rb"(?:\A|(?<!\\)\"|\\+\")%(gutter)s[ \t]*+(?:[-#] ?|(?i:export|set|env|arg) )?\Z" % _PARTS
)
# As in a connection string, or in `--set=password=…`.
_AFTER_A_SETTING = re.compile(rb"(?:\w=[^\s,()]*[;, ]|-\w+=)\Z")
_ENDS_A_LINE = re.compile(rb"[ \t\r]*+(?:[\n\"]|\\++\"|\Z)| ++#")
_MORE_WORDS = re.compile(rb"(?: [a-z]{2,12}+){2,23}+(?=[ \r]*+(?:[\n\"\\]|\Z))")
_GROUPS_OF_FOUR = re.compile(rb"[a-z]{4}(?: [a-z]{4}){3}\b")
_AFTER_A_STRING = re.compile(r"[\s,;)\]}]|[+.:%]\s|\.\w+[.(]|\+[\w.]+(?:\+|\Z)|\\[nrt]")
_IN_A_CONDITIONAL = re.compile(rb"(?:\? ?|case |== |if )\\*[\"']\Z")
_IN_A_TAG = re.compile(rb"<(?:\w+:)?\Z|<\w[^<>]*=\\*[\"']\Z")

_REST_OF_A_TAG = re.compile(rb" [\w:]++=[^<>]{0,256}+>")
_ELEMENT_TEXT = re.compile(rb"[^<\n\"]{1,4096}?(?=\s*+(?:\]\]>)?</)")

_LABELS_A_PAIR = re.compile(
    rb"(?i)(?:name|key|variable|type|id|output|option)\\*[\"']?\s*[:=> ]\s*\\*[\"']?[\w/:]*\Z"
)
_VALUE_OF_A_PAIR = re.compile(
    rb"(?i)(?<![a-z_/])(?:(?:parameter|option|string)?value|default|(?<=<)string)"
    rb"(?:%(quote)s)?[ \t]*+[:=>]\s*+" % _PARTS
)
_ENDS_A_PAIR = re.compile(rb"(?i)[}\]]|/>|(?<![a-z/])(?:name|key)\\*[\"']?[:=>]|valueFrom|\n *\n")

_PARAMETER_VALUE = re.compile(rb"=((?:[^\s&#\"'`\\<>]++|'(?=[\w%]))++)")
_PARAMETER_START = re.compile(rb"(?:[?&#]|&amp;)(?:[\w.-]++(?:\[|%5B))?\Z")
_OAUTH_CODE = re.compile(
    rb"code(?P<verifier>_verifier)?(?:\\*+[\"'] ?: ?|=)(?:\\*+[\"'])?"
    rb"(?P<value>[\w.~/+%-]{8,2048}+=*+)(?=[\\\"'&]|\Z)"
)
_KIND_OF_CODE = re.compile(rb"(?:auth|authorization|device)_\Z")
_OAUTH = re.compile(rb"(?i)redirect_uri|client_id|oauth|\bstate(?:=|\\*[\"'])")

_SQL_PASSWORD = re.compile(rb"(?:PASSWORD|IDENTIFIED (?:WITH \w+ )?BY) (?=')")
_KEYWORD_SETTING = re.compile(
    rb"(?P<gap>[ \t]++)(?P<quote>%(quote)s)?(?P<value>[^\s\"'`\\=(),;?]{8,}+)(?(quote)(?P=quote))"
    rb"(?=[ \r]*+(?:\n|\Z))" % _PARTS
)
_NEXT_STRING = re.compile(rb"%(quote)s, ?(?=b?%(quote)s)|(?P<space> )(?=[^-])" % _PARTS)

_CODE = re.compile(
    r"[!&*@$~-]{0,2}[A-Za-z_$][\w$]*(?:\??\.[A-Za-z_$#][\w$]*|::\w+|->\w+)*(?P<more>[(\[<,;)}|&?].*)?"
)
_CALL_OR_ATTRIBUTE = re.compile(r"[A-Za-z_]{1,24}\d{0,3}(?:\.\w{1,24})*(?:\.[a-z_]{2,}|[(\[].*)")
_TYPE_OR_KEYWORD = re.compile(
    r"(?i:str|bytes|int|bool|boolean|number|object|text|unknown|undefined|nil|optional|required"
    r"|yes|no|on|off|await|new|not|lambda|function|async|typeof|self|this|value|default|varchar|write|inherit)"
    r"|(?:[A-Z][a-z]+)+|[A-Z_]+"
)
_ABOUT_SECRETS = re.compile(r"(?i)pass|pwd|\bpw|secret|key|token|cred|auth")
_COMMON_WORD = re.compile(r"\b(?:the|an?|to|of|for|is|if|or|in|and|with|used?|that|not)\b")
_WALLET_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")
_USER_AND_PASSWORD = re.compile(r"(?:admin|root|neo4j|user|elastic)[:/]\w{6,}")
_VERSION_OR_RULES = re.compile(r"[~^>=]*\d+\.\d+\.[\w.-]+|(?:required|nullable|sometimes)\|.*")
_TEMPLATE = re.compile(r"\$\{|\{\{|\{[\w.!]*\}|%\(\w+\)s|\(\?[:P]")


class _Name(NamedTuple):
    start: int
    end: int
    text: str
    strength: Strength


def find_named(source: Source, at: int, _hint: str) -> Iterator[SecretMatch]:
    """The secrets that belong to the name around this offset."""
    if _HOLDS_NOTHING.match(source.data, at) or source.is_read(find_named, at):
        return
    name = _name_at(source, at)
    source.mark_read(find_named, name.end)
    if _is_parameter(source, name):
        yield from _parameter(source, name)
    elif name.strength and not _IN_AN_ADDRESS.match(source.text, name.start):
        finds = _given_to(source, name) or _paired_with(source, name) or _argument(source, name)
        yield from finds or find_nearby(source, name.text, name.end, name.strength)


def find_after_weak_hint(source: Source, at: int, hint: str) -> Iterator[SecretMatch]:
    """For words that name no secret, but lead to one: `Fernet(…)`, `createUser`."""
    yield from find_nearby(source, hint, at + len(hint), Strength.WEAK)


def find_parameter(source: Source, at: int, _hint: str) -> Iterator[SecretMatch]:
    """For the names that hold secrets only in a URL or a form, such as `sig`."""
    name = _name_at(source, at)
    if _is_parameter(source, name):
        yield from _parameter(source, name)


def find_oauth_code(source: Source, at: int, _hint: str) -> Iterator[SecretMatch]:
    """Most things named `code` are errors, products or programs."""
    text = source.text
    if source.is_read(find_oauth_code, at) or not (found := _OAUTH_CODE.match(text, at)):
        return
    source.mark_read(find_oauth_code, found.end())
    code = found["value"].decode()
    nearby = text[max(0, at - 400) : found.end() + 400]
    if found["verifier"] or _KIND_OF_CODE.search(text, max(0, at - 16), at):
        is_secret = is_distinctive(code)
    elif text.endswith(b"_", 0, at):
        is_secret = False
    elif b"authorization_code" in nearby:
        is_secret = is_distinctive(code)
    else:
        is_secret = looks_like_a_key(code) and _OAUTH.search(nearby) is not None
    if is_secret:
        yield SecretMatch(*found.span("value"), code)


def _name_at(source: Source, at: int) -> _Name:
    before = source.text[max(0, at - _LONGEST_NAME) : at]
    lead = before.rstrip(_NAME_CHARACTERS)
    start = at - len(before) + len(lead)
    if lead.endswith(b"\\") and source.text.startswith(b"u", start):
        start = min(at, start + len(b"u0000"))
    rest = _REST_OF_NAME.match(source.text, at)
    end = rest.end() if rest else at
    name = source.word(start, end)
    if lead.endswith(b" ") and (qualifier := _QUALIFIER.search(lead[-12:])):
        name = as_text(qualifier[0]) + name
    strength = strength_of(name)
    if name.lower() in ("pass", "pw", "pwd") and b"user" in lead.lower() and lead[-1:] in b"\"' ":
        is_field = source.text.startswith((b":", b'":', b'\\"', b"':"), end)
        strength = Strength.STRONG if is_field else strength
    return _Name(start, end, name, strength)


def _is_parameter(source: Source, name: _Name) -> bool:
    text = source.text
    if not text.startswith((b"=", b"]=", b"%5D="), name.end):
        return False
    if name.start == 0:  # A form, unless it is a line of a .env file.
        return not name.text.isupper() and text.find(b"\n", 0, 4096) < 0 and b";" not in text[:4096]
    return _PARAMETER_START.search(text, max(0, name.start - 40), name.start) is not None


def _parameter(source: Source, name: _Name) -> Iterator[SecretMatch]:
    strength = strength_in_query(unquote(name.text))
    at = source.text.find(b"=", name.end)
    if not strength or source.is_read(_parameter, at):
        return
    if found := _PARAMETER_VALUE.match(source.text, at):
        source.mark_read(_parameter, found.end())
        secret = unquote_plus(as_text(found[1]))
        value = secret.replace(" ", "+")
        # Coupons and products have long codes too.
        is_secret = looks_random(value) if name.text == "code" else _suits(strength, value)
        if is_secret and not _TEMPLATE.search(secret):
            yield SecretMatch(*found.span(1), secret)


def _given_to(source: Source, name: _Name) -> list[SecretMatch]:
    """The value after a sign such as `=` or `:`, or those in the list or the block there."""
    text = source.text
    sign = _SIGN.match(text, name.end)
    if not sign:
        if tag := _REST_OF_A_TAG.match(text, name.end):
            is_tag = _IN_A_TAG.search(source.line_before(name.start))
            return _in_element(source, name, tag.end()) if is_tag else []
        if text.startswith(b"(", name.end):
            return list(find_in_brackets(source, name.end, name.text, name.strength))
        return list(find_in_column(source, name.start, name.end))
    before = source.line_before(name.start)
    if sign["tag"]:
        return _in_element(source, name, sign.end()) if _IN_A_TAG.search(before) else []
    if sign["closing"] and _IN_A_CONDITIONAL.search(before):
        return []
    at = sign.end()
    is_variable = sign["sign"] in (b"=", b":-") and (
        name.text.isupper() or name.text.startswith("-") or _AFTER_A_SETTING.search(before)
    )
    if text.startswith((b"[", b"{", b"("), at) and (
        finds := list(find_in_brackets(source, at, name.text, name.strength))
    ):
        return finds
    starts_a_line = _STARTS_A_LINE.search(before) is not None
    if starts_a_line and (
        finds := list(find_in_indented_block(source, name.start, at, name.strength))
    ):
        return finds
    if name.text.lower() == "cookie" and (cookies := _COOKIE_LINE.match(text, at)):
        is_secret = looks_generated(as_text(cookies[0]).replace("; ", ";"))
        return [source.find_of(cookies)] if is_secret else []
    if not (value := _value_at(source, at)):
        return []
    if value.is_quoted:
        is_secret = _is_secret_string(name, value, may_end_a_string=not sign["closing"])
    elif sign["closing"]:
        # Beside a quoted name stands JSON or code, where a bare value is a number or a variable.
        is_secret = False
    elif is_variable:
        if _GROUPS_OF_FOUR.match(text, at) or words_of(name.text)[-1] in ("mnemonic", "phrase"):
            value = _with_more_words(source, name, value)
        is_secret = _is_secret_variable(name, value)
    elif starts_a_line and not sign["typed"]:
        value = _with_more_words(source, name, value)
        is_secret = _is_secret_setting(source, name, value)
    else:
        is_secret = _is_secret_word(name, value)
    return [value.as_find()] if is_secret else []


def _in_element(source: Source, name: _Name, at: int) -> list[SecretMatch]:
    """The text of an XML element."""
    if not (found := _ELEMENT_TEXT.match(source.text, at)):
        return []
    value = Value(at, found.end(), unescaped(found[0]), True)
    return [value.as_find()] if _is_secret_string(name, value, may_end_a_string=False) else []


def _value_at(source: Source, at: int) -> Value | None:
    """The value, without a scheme such as `Bearer` before it."""
    if scheme := _SCHEME.match(source.text, at):
        return source.bare_value(scheme.end())
    value = source.value_at(at)
    if value and (scheme := _SCHEME.match(source.text, value.start, value.end)):
        return value._replace(start=scheme.end(), text=value.text[len(scheme[0]) :])
    return value


def _with_more_words(source: Source, name: _Name, value: Value) -> Value:
    """A passphrase goes on to the end of its line."""
    if name.strength == Strength.STRONG and (more := _MORE_WORDS.match(source.text, value.end)):
        return Value(value.start, more.end(), source.word(value.start, more.end()), False)
    return value


def _suits(strength: Strength, value: str) -> bool:
    """Whether a value is a secret under a name of this strength."""
    if strength == Strength.WEAK:
        return looks_like_a_key(value) and not _WALLET_ADDRESS.fullmatch(value)
    if strength == Strength.LIKELY:
        return looks_generated(value) or _USER_AND_PASSWORD.fullmatch(value) is not None
    return strength == Strength.STRONG


def _is_secret_string(name: _Name, value: Value, *, may_end_a_string: bool) -> bool:
    text = value.text
    # The quote may close a string, as in `input("Password: ")`.
    if may_end_a_string and _AFTER_A_STRING.match(text) and not looks_random(text):
        return False
    if name.strength < Strength.STRONG:
        is_an_id = name.text == "key" and "-" in text and is_hexadecimal(text)
        is_secret = _suits(name.strength, text) and not _is_code_or_path(text)
        return is_secret and not is_an_id
    if _VERSION_OR_RULES.fullmatch(text):
        return False
    if _TEMPLATE.search(text) or is_path_or_address(text):
        return looks_random(text) and "://" not in text
    if looks_generated(text):
        return True
    if text[0].isspace() or text.count("\n") > 1 or "\\x" in text:
        return False
    # Labels, variables' names and messages: REFRESH_TOKEN = "refresh_token", "Password is short".
    is_label = words_of(name.text)[-len(words_of(text)) :] == words_of(text) or (
        name.text.isupper() and text.endswith(name.text)
    )
    is_mention = _ABOUT_SECRETS.search(text) and (text.isupper() or " " in text or is_label)
    is_sentence = text.count(" ") >= 3 and len(_COMMON_WORD.findall(text)) > text.count(" ") / 8
    return not is_mention and not is_sentence


def _is_secret_variable(name: _Name, value: Value) -> bool:
    """`NAME=value`, as in a .env file or a shell."""
    text = value.text
    if text.startswith("$") and not looks_random(text):
        return False
    if name.text.lower() == "pwd":
        return not text.startswith(("/", "`")) and not _is_code_or_path(text)
    return _suits(name.strength, text) and not _is_code_or_path(text)


def _is_secret_setting(source: Source, name: _Name, value: Value) -> bool:
    """`name: value` or `name = value` on a line of its own: YAML or INI, or else code."""
    text = value.text
    if name.strength < Strength.STRONG or not _ENDS_A_LINE.match(source.text, value.end):
        return _is_secret_word(name, value)
    if " " in text:
        return not _COMMON_WORD.search(text.lower()) and not _ABOUT_SECRETS.search(text)
    if len(text) < 5 or _is_code_or_path(text) or text.startswith(("$", "!", "*", "&")):
        return looks_random(text) and not _is_code_or_path(text)
    if not _CODE.fullmatch(text) or looks_random(text) or looks_chosen(text):
        return True
    # It could be a variable or a type. A variable is also used nearby.
    if _TYPE_OR_KEYWORD.fullmatch(text) and text.upper() != text.lower():
        return False
    word = source.text[value.start : value.end]
    is_used = source.text.count(word, max(0, value.start - 2000), value.end + 2000) > 1
    if looks_generated(text):
        return not (is_used and _ABOUT_SECRETS.search(text) and "_" in text)
    is_spaced = source.text.startswith(b" = ", name.end)
    is_name = "_" in text or (is_spaced and bool(_ABOUT_SECRETS.search(text)))
    return not is_used and not is_name


def _is_secret_word(name: _Name, value: Value) -> bool:
    """A bare value in the middle of a line, where most are variables."""
    text = value.text
    if _is_code_or_path(text):
        return False
    if looks_random(text):
        return True
    if name.strength == Strength.STRONG and looks_chosen(text):
        return True
    code = _CODE.fullmatch(text)
    if code and (code["more"] or "." in text or "_" in text):
        return False
    is_plain = not text[0].isalnum() or "=" in text
    return not is_plain and _suits(min(name.strength, Strength.LIKELY), text)


def _is_code_or_path(text: str) -> bool:
    if is_path_or_address(text):
        return True
    head = re.split(r"[(\[]", text, maxsplit=1)[0]
    if _CALL_OR_ATTRIBUTE.fullmatch(text) and not any(map(looks_random, head.split("."))):
        return len(head) > 3 or not looks_random(text)
    return bool(_TEMPLATE.search(text)) and not looks_random(text)


def _argument(source: Source, name: _Name) -> list[SecretMatch]:
    """The next word or string: `--password …`, `("x-api-key", "…")`, or SQL's `PASSWORD '…'`."""
    text = source.text
    if sql := _SQL_PASSWORD.match(text, name.start):
        value = source.value_at(sql.end())
        return [value.as_find()] if value else []
    gap = _NEXT_STRING.match(text, name.end) if name.strength > Strength.WEAK else None
    is_option = name.text.startswith("--")
    if name.strength == Strength.STRONG and (setting := _KEYWORD_SETTING.match(text, name.end)):
        # `password …` on a line of its own, as many Unix programs' settings have it.
        word = as_text(setting["value"])
        is_odd = setting["quote"] or len(setting["gap"]) > 1 or is_distinctive(word)
        is_plain = _ABOUT_SECRETS.search(word) or _is_code_or_path(word)
        if is_odd and not is_plain and _STARTS_A_LINE.search(source.line_before(name.start)):
            return [source.find_of(setting, "value")]
    if not gap or (gap["space"] and not is_option) or not (value := _value_at(source, gap.end())):
        return []
    is_name = not is_option and re.search(r"[_./$]", value.text) and not looks_random(value.text)
    is_secret = looks_generated(value.text) and not is_name and not _is_code_or_path(value.text)
    return [value.as_find()] if is_secret else []


def _paired_with(source: Source, name: _Name) -> list[SecretMatch]:
    """The value beside a name that is itself a value: `{"name": "API_KEY", "value": "…"}`."""
    text = source.text
    if not _ENDS_A_NAME_IN_A_PAIR.match(text, name.end):
        return []
    if not _LABELS_A_PAIR.search(text, max(0, name.start - 80), name.start):
        return []
    label = _VALUE_OF_A_PAIR.search(text, name.end, name.end + 320)
    if not label or _ENDS_A_PAIR.search(text, name.end + 2, label.start()):
        # Some tools write the value first.
        opening = text.rfind(b"{", max(0, name.start - 320), name.start)
        label = _VALUE_OF_A_PAIR.search(text, opening, name.start) if opening >= 0 else None
        if not label or text.find(b"}", opening, name.start) >= 0:
            return []
    value = _value_at(source, label.end())
    if not value or (not value.is_quoted and label[0].rstrip().endswith(b'":')):
        return []
    return [value.as_find()] if _is_secret_string(name, value, may_end_a_string=False) else []

"""Finds the value that is given to a secret's name, in settings, code, markup or a command."""

import re
from collections.abc import Iterator

from mellow.base.text import as_text
from mellow.capture.masking.escapes import unescaped
from mellow.capture.masking.matches import SecretMatch
from mellow.capture.masking.names import Strength, words_of
from mellow.capture.masking.rules.blocks import (
    find_in_brackets,
    find_in_column,
    find_in_indented_block,
)
from mellow.capture.masking.rules.lookalikes import (
    ABOUT_SECRETS,
    is_code_or_path,
    is_secret_setting,
    is_secret_string,
    is_secret_variable,
    is_secret_word,
)
from mellow.capture.masking.rules.nearby import find_nearby
from mellow.capture.masking.rules.parameters import find_in_parameter, is_parameter
from mellow.capture.masking.rules.source import GUTTER, QUOTE, Name, Source, Value
from mellow.capture.masking.values import (
    is_distinctive,
    looks_generated,
    looks_random,
)

_PARTS = {b"quote": QUOTE, b"gutter": GUTTER}
# The commonest hints by far: counts of tokens, Elasticsearch's buckets, and English words.
_HOLDS_NOTHING = re.compile(
    rb"[\w-]*+\\*+\": ?(?:[\d-]|null|true|false|\{\\*+\"\w+_tokens)"
    rb"|key\\*+\": ?\\*+\"[\w-]++\\*+\", ?\\*+\"doc_count"
    rb"|(?i:pass(?:e[sd]|ing)|key(?:word|board|error)|authors?\b|tokeniz)\w*+(?!=)"
    rb"|(?:key|token|auth)[a-z]*+[,.)]? [a-z]{1,14}[ ,.](?:[^\d]{72}|[^\d]*+\Z)"
    rb"|[a-z]*+[,.]? [a-z]{1,14}[ ,.](?:[^\d!#]{208}|[^\d!#]*+\Z)"
)
_ENDS_A_NAME_IN_A_PAIR = re.compile(rb"[\\\"'<]|[ \r]*+\n")
# As in `urn:ietf:params:oauth:…`, `arn:aws:…:secret:…` and `golang.org/x/oauth2 v1`.
_IN_AN_ADDRESS = re.compile(rb"(?<=:)[a-z]++:[^\s\"\\]|(?<=/)[\w-]++ v\d")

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
_MORE_WORDS = re.compile(rb"(?: [a-z]{2,12}+){2,23}+(?=[ \r]*+(?:[\n\"\\]|\Z))")
# Google's app passwords.
_GROUPS_OF_FOUR = re.compile(rb"[a-z]{4}(?: [a-z]{4}){3}\b")
# As in `hidden ? "password" : "text"`.
_IN_A_CONDITIONAL = re.compile(rb"(?:\? ?|case |== |if )\\*[\"']\Z")
_IN_A_TAG = re.compile(rb"<(?:\w+:)?\Z|<\w[^<>]*=\\*[\"']\Z")

_REST_OF_A_TAG = re.compile(rb" [\w:]++=[^<>]{0,256}+>")
_ELEMENT_TEXT = re.compile(rb"[^<\n\"]{1,4096}?(?=\s*+(?:\]\]>)?</)")

# `name: `, `"key": "` or `variable "` before the name, and `value: ` or `default = ` after it.
_LABELS_A_PAIR = re.compile(
    rb"(?i)(?:name|key|variable|type|id|output|option)\\*[\"']?\s*[:=> ]\s*\\*[\"']?[\w/:]*\Z"
)
_VALUE_OF_A_PAIR = re.compile(
    rb"(?i)(?<![a-z_/])(?:(?:parameter|option|string)?value|default|(?<=<)string)"
    rb"(?:%(quote)s)?[ \t]*+[:=>]\s*+" % _PARTS
)
_ENDS_A_PAIR = re.compile(rb"(?i)[}\]]|/>|(?<![a-z/])(?:name|key)\\*[\"']?[:=>]|valueFrom|\n *\n")


_SQL_PASSWORD = re.compile(rb"(?:PASSWORD|IDENTIFIED (?:WITH \w+ )?BY) (?=')")
# `password …` on a line of its own, as many Unix programs have it.
_KEYWORD_SETTING = re.compile(
    rb"(?P<gap>[ \t]++)(?P<quote>%(quote)s)?(?P<value>[^\s\"'`\\=(),;?]{8,}+)(?(quote)(?P=quote))"
    rb"(?=[ \r]*+(?:\n|\Z))" % _PARTS
)
_NEXT_STRING = re.compile(rb"%(quote)s, ?(?=b?%(quote)s)|(?P<space> )(?=[^-])" % _PARTS)


def find_named(source: Source, at: int, _hint: str) -> Iterator[SecretMatch]:
    """The secrets that belong to the name around this offset."""
    if _HOLDS_NOTHING.match(source.data, at) or source.is_read(find_named, at):
        return
    name = source.name_at(at)
    source.mark_read(find_named, name.end)
    if is_parameter(source, name):
        yield from find_in_parameter(source, name)
    elif name.strength and not _IN_AN_ADDRESS.match(source.text, name.start):
        # From the surest reading to the least. The first that finds a secret is believed.
        yield from (
            _given_to(source, name)
            or _paired_with(source, name)
            or _in_keyword_setting(source, name)
            or _in_next_argument(source, name)
            or find_nearby(source, name.text, name.end, name.strength)
        )


def find_after_weak_hint(source: Source, at: int, hint: str) -> Iterator[SecretMatch]:
    """A secret after a word that names none but leads to one, as `Fernet(` and `createUser` do."""
    yield from find_nearby(source, hint, at + len(hint), Strength.WEAK)


def _given_to(source: Source, name: Name) -> list[SecretMatch]:
    """The value after a sign such as `=` or `:`, or the values in the list or the block there."""
    text = source.text
    sign = _SIGN.match(text, name.end)
    if not sign:
        return _without_a_sign(source, name)
    at = sign.end()
    before = source.line_before(name.start)
    if sign["tag"]:
        return _in_element(source, name, at)
    if sign["closing"] and _IN_A_CONDITIONAL.search(before):
        return []
    matches: list[SecretMatch] = []
    if text.startswith((b"[", b"{", b"("), at):
        matches += find_in_brackets(source, at, name.text, name.strength)
    elif _STARTS_A_LINE.search(before):
        matches += find_in_indented_block(source, name.start, at, name.strength)
    return matches or _after_the_sign(source, name, sign, before)


def _without_a_sign(source: Source, name: Name) -> list[SecretMatch]:
    """The secrets of an XML tag with attributes, of a call, or of a table's column."""
    if tag := _REST_OF_A_TAG.match(source.text, name.end):
        return _in_element(source, name, tag.end())
    if source.text.startswith(b"(", name.end):
        return list(find_in_brackets(source, name.end, name.text, name.strength))
    return list(find_in_column(source, name.start, name.end))


def _after_the_sign(
    source: Source, name: Name, sign: re.Match[bytes], before: bytes
) -> list[SecretMatch]:
    """The one value after a sign, if it is a secret. `before` is the line up to the name."""
    text = source.text
    if name.text.lower() == "cookie" and (cookies := _COOKIE_LINE.match(text, sign.end())):
        if looks_generated(as_text(cookies[0]).replace("; ", ";")):
            return [source.match_of(cookies)]
        return []
    value = _value_at(source, sign.end())
    if not value:
        return []
    if value.is_quoted:
        is_secret = is_secret_string(name, value, may_end_a_string=not sign["closing"])
    elif sign["closing"]:
        # Beside a quoted name stands JSON or code, where a bare value is a number or a variable.
        is_secret = False
    elif sign["sign"] in (b"=", b":-") and _is_variable(name, before):
        is_phrase = words_of(name.text)[-1] in ("mnemonic", "phrase")
        if is_phrase or _GROUPS_OF_FOUR.match(text, sign.end()):
            value = _with_more_words(source, name, value)
        is_secret = is_secret_variable(name, value)
    elif _STARTS_A_LINE.search(before) and not sign["typed"]:
        value = _with_more_words(source, name, value)
        is_secret = is_secret_setting(source, name, value)
    else:
        is_secret = is_secret_word(name, value)
    return [value.as_match()] if is_secret else []


def _is_variable(name: Name, before: bytes) -> bool:
    """Whether it names an environment variable, an option or a part of a connection string."""
    if name.text.isupper() or name.text.startswith("-"):
        return True
    return _AFTER_A_SETTING.search(before) is not None


def _in_element(source: Source, name: Name, at: int) -> list[SecretMatch]:
    """The text of an XML element."""
    found = _ELEMENT_TEXT.match(source.text, at)
    if not found or not _IN_A_TAG.search(source.line_before(name.start)):
        return []
    value = Value(at, found.end(), unescaped(found[0]), True)
    return [value.as_match()] if is_secret_string(name, value, may_end_a_string=False) else []


def _value_at(source: Source, at: int) -> Value | None:
    """The value, without a scheme such as `Bearer` before it."""
    if scheme := _SCHEME.match(source.text, at):
        return source.bare_value(scheme.end())
    value = source.value_at(at)
    if value and (scheme := _SCHEME.match(source.text, value.start, value.end)):
        return value._replace(start=scheme.end(), text=value.text[len(scheme[0]) :])
    return value


def _with_more_words(source: Source, name: Name, value: Value) -> Value:
    """A passphrase goes on to the end of its line."""
    if name.strength == Strength.STRONG and (more := _MORE_WORDS.match(source.text, value.end)):
        return Value(value.start, more.end(), source.word(value.start, more.end()), False)
    return value


def _in_keyword_setting(source: Source, name: Name) -> list[SecretMatch]:
    """The value after a keyword and a space: `password …` on a line, or SQL's `PASSWORD '…'`."""
    if sql := _SQL_PASSWORD.match(source.text, name.start):
        value = source.value_at(sql.end())
        return [value.as_match()] if value else []
    if name.strength != Strength.STRONG:
        return []
    setting = _KEYWORD_SETTING.match(source.text, name.end)
    if not setting or not _STARTS_A_LINE.search(source.line_before(name.start)):
        return []
    word = as_text(setting["value"])
    if ABOUT_SECRETS.search(word) or is_code_or_path(word):
        return []
    # Otherwise it could be two words of prose, such as "Password required".
    if setting["quote"] or len(setting["gap"]) > 1 or is_distinctive(word):
        return [source.match_of(setting, "value")]
    return []


def _in_next_argument(source: Source, name: Name) -> list[SecretMatch]:
    """The argument after a name: `--password …` or `("x-api-key", "…")`."""
    if name.strength == Strength.WEAK:
        return []
    is_option = name.text.startswith("--")
    gap = _NEXT_STRING.match(source.text, name.end)
    if not gap or (gap["space"] and not is_option):
        return []
    value = _value_at(source, gap.end())
    if not value or not looks_generated(value.text) or is_code_or_path(value.text):
        return []
    # In a list of strings, the next one is mostly another name.
    if not is_option and re.search(r"[_./$]", value.text) and not looks_random(value.text):
        return []
    return [value.as_match()]


def _paired_with(source: Source, name: Name) -> list[SecretMatch]:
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
    return [value.as_match()] if is_secret_string(name, value, may_end_a_string=False) else []

"""The full-text index: which words it holds for a record, and how it is queried.

Fields such as kind and model are indexed too, as special words called tags. So one index answers
any mix of fields and words, and a field costs a write one more word instead of one more B-tree.
"""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from operator import attrgetter

from mellow.base.records import Entry, Record
from mellow.dialects.registry import REPORTED_DIALECT, dialect_of
from mellow.dialects.search_text import body_prose
from mellow.store.filters import Words

TAG_MARK = "\U0010fffd"
"""A private-use character. Recorded text loses it on its way into the index."""
TAGGED_FIELDS = (
    "kind", "source", "outcome", "locality", "status", "method", "host", "provider", "model",
    "finish_reason", "agent", "tool",
)  # fmt: skip
_tagged_values = attrgetter(*TAGGED_FIELDS)

# These scripts put no spaces between words, so each character counts as one.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff]")
_LATIN_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")


def tags_of(record: Record) -> bytes:
    """Returns the tags of all the record's tagged fields, as they are indexed."""
    return _tags(_tagged_values(record))


def tag(field: str, value: object) -> str:
    """Returns the word that stands for a field's value in the index.

    The value is in hexadecimal, so that it is always one word. ASCII letters lose their case.
    """
    return f"{TAG_MARK}{field.replace('_', '')}x{str(value).encode().lower().hex()}"


def filter_forms(field: str, value: str) -> list[str]:
    """Returns each filter value that finds this field value, such as 404 and 4xx."""
    if field == "tool":
        return value.split(",")
    if field == "status" and len(value) == 3:
        return [value, f"{value[0]}xx"]
    if field == "host":
        host, _, port = value.rpartition(":")
        if host and port.isdigit():
            return [host, value]
    return [value]


@lru_cache(maxsize=1024)
def _tags(values: tuple[object, ...]) -> bytes:
    return " ".join(
        tag(field, form)
        for field, value in zip(TAGGED_FIELDS, values, strict=True)
        if value is not None
        for form in filter_forms(field, str(value))
    ).encode()


def indexed_text(entry: Entry, added_messages: Iterable[bytes]) -> bytes:
    """Returns the text that the index holds for a record.

    The index is contentless: to delete a record, it must be given exactly this text again. The text
    is UTF-8, since one tag would make a `str` take four bytes a character.
    """
    if entry.record.withheld:
        return tags_of(entry.record)
    return _space_out(searched_text(entry, added_messages)).encode() + b"\n" + tags_of(entry.record)


def searched_text(entry: Entry, added_messages: Iterable[bytes]) -> str:
    """Returns the text in which a filter's words are looked for."""
    record, content = entry
    dialect = dialect_of(record) or REPORTED_DIALECT
    texts = [*map(dialect.search_text, added_messages), content.output, record.error]
    if record.kind != "model":
        sides = (content.request, content.response)
        texts += [record.summary, *(body_prose(side.body) for side in sides if side)]
    return "\n".join(filter(None, texts))


def match_expression(words: Words) -> str:
    """Returns the FTS5 query that finds these words."""
    phrase = _space_out(words.text).replace('"', '""')
    return f'"{phrase}"*' if words.is_prefix else f'"{phrase}"'


def has_words(text: str, words: str, is_prefix: bool) -> bool:
    """Whether the index would find the words in this text."""
    phrase = f" {_tokenized(words)}"
    if not is_prefix:
        phrase += " "
    return phrase in f" {_tokenized(text)} "


def _tokenized(text: str) -> str:
    """Returns the text's words as FTS5 sees them: in lower case, and without accents."""
    bare = _LATIN_ACCENTS.sub("", unicodedata.normalize("NFD", _space_out(text).lower()))
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", bare)))


def _space_out(text: str) -> str:
    """Puts spaces around the characters of scripts that have none between words."""
    if text.isascii():
        return text
    return _UNSPACED.sub(r" \g<0> ", text.replace(TAG_MARK, " "))

"""What the full-text index holds for a record, and how it is asked."""

import re
import unicodedata
from collections.abc import Iterable

from mellow.filters.tree import Words
from mellow.prose import body_prose, message_prose
from mellow.records import Entry
from mellow.store.tags import TAG_MARK, tags_of

# These scripts put no spaces between words, so each character counts as one.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff]")
_LATIN_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")


def indexed_text(entry: Entry, added_messages: Iterable[bytes]) -> bytes:
    """The index is contentless: to delete a record it must be given this very text again.

    As UTF-8, since one tag would make a string of it four bytes a character.
    """
    record, content = entry
    if record.withheld:
        return tags_of(record)
    texts = [*map(message_prose, added_messages), content.output, record.error]
    if record.kind != "model":
        sides = (content.request, content.response)
        texts += [record.summary, *(body_prose(side.body) for side in sides if side)]
    return _spaced("\n".join(filter(None, texts))).encode() + b"\n" + tags_of(record)


def match_expression(words: Words) -> str:
    phrase = _spaced(words.text).replace('"', '""')
    return f'"{phrase}"*' if words.is_prefix else f'"{phrase}"'


def has_words(text: str, words: str, is_prefix: bool) -> bool:
    """Whether the index would find the words in this text."""
    return f" {_as_indexed(words)}{'' if is_prefix else ' '}" in f" {_as_indexed(text)} "


def _as_indexed(text: str) -> str:
    bare = _LATIN_ACCENTS.sub("", unicodedata.normalize("NFD", _spaced(text).lower()))
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", bare)))


def _spaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text.replace(TAG_MARK, " "))

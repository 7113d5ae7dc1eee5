"""The ids that a program makes up, such as a session's or a sub-agent's.

They differ in every run. A replay pairs each recorded id with the one that the program sends in its
place, holds the program to that pair, and writes the new id into the recorded answers.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from mellow.capture.masking import TOKEN
from mellow.dialects.aws_events import rewritten, split_messages
from mellow.ingest.run.offline.escaping import STREAMED_FRAGMENTS

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_WORD = re.compile(rf"(?:\w+_)?{_UUID}|\w{{8,}}", re.ASCII)
# The `n` of an escaped line break is no part of the word that follows it.
_WORD_OR_ESCAPE = re.compile(
    rf"\\+(?:u[0-9a-fA-F]{{4}}|[nrt])?|%[0-9A-F]{{2}}|({_WORD.pattern})", re.ASCII
)
_RANDOM = re.compile(
    rf"(?:\w+_)?(?:{_UUID}|(?=[a-f]*\d)[0-9a-f]{{8,}}|(?=[A-Z]*\d)[0-9A-Z]{{8,}}"
    r"|(?=[A-Za-z]*\d+[A-Za-z]|\w{16})(?=\w*\d)[0-9A-Za-z]{8,})"
)
_SIGNED_THINKING = re.compile(r'("thinking"\s*:\s*"(?:[^"\\]++|\\.)*+")')


class IdLine(NamedTuple):
    """A line of a recorded request's key that holds made-up ids."""

    number: int
    texts: Sequence[str]
    """What stands before, between and after the ids."""
    ids: Sequence[str]


def words_in(text: str) -> Iterator[re.Match[str]]:
    """The words of a text that are long enough to be ids. The text may be escaped JSON."""
    for word in _WORD_OR_ESCAPE.finditer(text):
        if word[1] and "__masked_" not in word[1]:
            yield word


def looks_random(word: str) -> bool:
    """Whether a word has the shape of a generated id, such as a UUID."""
    return _RANDOM.fullmatch(word) is not None


def split_at_ids(line: str, made_up: set[str]) -> tuple[list[str], list[str]]:
    """Splits a line at its made-up ids, into the `texts` and the `ids` of an IdLine."""
    texts = []
    ids = []
    at = 0
    for word in words_in(line):
        if word[0] in made_up:
            texts.append(line[at : word.start()])
            ids.append(word[0])
            at = word.end()
    return [*texts, line[at:]], ids


def without_ids(text: str, is_id: Callable[[str], bool]) -> str:
    """The text with one placeholder for all ids, to tell whether it differs in anything else."""
    return _WORD_OR_ESCAPE.sub(lambda word: "<id>" if word[1] and is_id(word[1]) else word[0], text)


class IdPairs:
    """For each made-up id of the recording, the one that the program has now."""

    def __init__(self, issued: set[str]) -> None:
        """`issued` are the ids that servers gave out. The program cannot have made one up."""
        self._issued = issued
        self._paired: dict[str, str] = {}
        self._taken: set[str] = set()
        self._renamed: dict[str, str] = {}
        """The ids to put back. Some are known only from headers, which are not compared."""

    def match(
        self, recorded: Sequence[IdLine], asked: Sequence[str]
    ) -> tuple[Sequence[str], dict[str, str]] | None:
        """The asked lines with the recorded ids in them, and the new pairs. None if they differ.

        A line that also holds masks is left for the secrets to check.
        """
        if not recorded:
            return asked, {}
        lines = list(asked)
        pairs: dict[str, str] = {}
        for line in recorded:
            restored = self._match_line(line, asked[line.number], pairs)
            if restored is None:
                return None
            lines[line.number] = restored
        return lines, pairs

    def learn(self, pairs: Mapping[str, str], from_bookkeeping: Iterable[tuple[str, str]]) -> None:
        """Remember the pairs of a request that matched."""
        self._paired.update(pairs)
        self._taken.update(pairs.values())
        for old, new in [*from_bookkeeping, *pairs.items()]:
            if self._paired.get(old, new) != new:
                continue
            if old == new:
                self._renamed.pop(old, None)
            else:
                self._renamed[old] = new

    def put_back(self, events: Sequence[bytes]) -> list[bytes]:
        """The events of a recorded response, with the program's present ids in them."""
        if not self._renamed:
            return list(events)
        texts = [_text_of(event) for event in events]
        if len(texts) > 1:
            for fragment in STREAMED_FRAGMENTS.values():
                self._rename_across(texts, fragment)
        return [
            _with_text(event, self.renamed(text)) for event, text in zip(events, texts, strict=True)
        ]

    def renamed(self, text: str) -> str:
        """A text with the present ids. A model's thinking is signed, and so is left as it is."""
        if not self._renamed:
            return text
        parts = _SIGNED_THINKING.split(text)
        parts[::2] = [
            _WORD_OR_ESCAPE.sub(lambda word: self._renamed.get(word[0], word[0]), part)
            for part in parts[::2]
        ]
        return "".join(parts)

    def _rename_across(self, texts: list[str], fragment: re.Pattern[str]) -> None:
        """Rename the ids that a model streamed in pieces. The first gets all of the new id."""
        found = [(n, one) for n, text in enumerate(texts) for one in fragment.finditer(text)]
        whole = "".join(one[1] for _, one in found)
        characters = list(whole)
        # Not by words, since one text may end where the next begins.
        for old, new in self._renamed.items():
            start = whole.find(old)
            while start >= 0:
                characters[start : start + len(old)] = [new, *[""] * (len(old) - 1)]
                start = whole.find(old, start + len(old))
        end = len(whole)
        for number, one in reversed(found):
            start = end - len(one[1])
            piece = "".join(characters[start:end])
            texts[number] = texts[number][: one.start(1)] + piece + texts[number][one.end(1) :]
            end = start

    def _match_line(self, line: IdLine, asked: str, pairs: dict[str, str]) -> str | None:
        """The asked line with the recorded ids in it, or None. New pairs are added to `pairs`."""
        restored = []
        at = 0
        for text, old in zip(line.texts, line.ids, strict=False):
            word = _word_after(text, asked, at, len(old))
            if not word:
                return None
            is_signed = word[0] == old and '"thinking": ' in line.texts[0][:20]
            if not is_signed and not self._pair(old, word[0], pairs):
                return None
            restored += [asked[at : word.start()], old]
            at = word.end()
        has_masks = any(map(TOKEN.search, line.texts))
        if not has_masks and asked[at:] != line.texts[-1]:
            return None
        return "".join([*restored, asked[at:]])

    def _pair(self, old: str, new: str, pairs: dict[str, str]) -> bool:
        """Add a pair, unless it breaks the rule of one new id for each old one."""
        known = self._paired.get(old) or pairs.get(old)
        if known:
            return known == new
        if new != old and (new in self._issued or new in self._taken or new in pairs.values()):
            return False
        pairs[old] = new
        return True


def _text_of(event: bytes) -> str:
    """What an event says. One of AWS's has a binary frame around that."""
    messages, _ = split_messages(event)
    data = messages[0].content if messages else event
    return data.decode("utf-8", "surrogateescape")


def _with_text(event: bytes, text: str) -> bytes:
    if text == _text_of(event):
        return event
    return rewritten(event, lambda _: text.encode("utf-8", "surrogateescape"))


def _word_after(text: str, asked: str, at: int, length: int) -> re.Match[str] | None:
    """The word that follows `text` in `asked`. A mask in `text` stands for a secret of any size."""
    *before_masks, tail = TOKEN.split(text)
    if not before_masks:
        if not asked.startswith(text, at):
            return None
        return _WORD.match(asked, at + len(text))
    at = asked.find(tail, at)
    while 0 <= at < len(asked):
        word = _WORD.match(asked, at + len(tail))
        if word and len(word[0]) == length:
            return word
        at = asked.find(tail, at + 1)
    return None

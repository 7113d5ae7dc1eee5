"""Cuts a prompt or a tool's result into passages: the parts that can be taken away one by one.

A passage is a paragraph. A list or a long paragraph is cut into lines, a long line into sentences,
and JSON into its members.
"""

import re
from collections.abc import Callable
from typing import Any

from mellow.base import jsontext

Keep = Callable[[str], bool]

_LONG = 600
_DEEPEST = 20
_BETWEEN_PARAGRAPHS = re.compile(r"(\r?\n(?:[ \t]*\r?\n)+)")
_BETWEEN_LINES = re.compile(r"(\r?\n)")
_BETWEEN_SENTENCES = re.compile(r"(?<=[.!?;])( +)")
_LIST_ITEM = re.compile(r"^[ \t]*(?:[-*•]|\d+[.)]) ", re.MULTILINE)


def passages_in(text: str) -> list[str]:
    found: list[str] = []

    def note(passage: str) -> bool:
        found.append(passage)
        return True

    keep_passages(text, note)
    return found


def keep_passages(text: str, keep: Keep) -> str:
    """The text with only the passages that `keep` accepts. If it accepts all, nothing changes."""
    value = jsontext.parse(text) if text.lstrip()[:1] in ("{", "[") else None
    if not value:
        return _kept_text(text, keep)
    kept = _kept_members(value, keep, 0)
    return text if kept == value else jsontext.dumps(kept)


def _kept_text(text: str, keep: Keep) -> str:
    paragraphs = _BETWEEN_PARAGRAPHS.split(text)
    if len(paragraphs) > 1:
        return _joined(paragraphs, keep)
    lines = _BETWEEN_LINES.split(text)
    if len(lines) > 1 and (len(text) > _LONG or len(_LIST_ITEM.findall(text)) > 1):
        return _joined(lines, keep)
    sentences = _BETWEEN_SENTENCES.split(text)
    if len(sentences) > 1 and len(text) > _LONG:
        return _joined(sentences, keep)
    if not text.strip() or keep(text.strip()):
        return text
    return ""


def _joined(pieces: list[str], keep: Keep) -> str:
    """`pieces` has a separator between each two. A piece that goes takes one with it."""
    kept: list[str] = []
    for separator, piece in zip(["", *pieces[1::2]], pieces[::2], strict=True):
        left = _kept_text(piece, keep)
        if left or not piece:
            kept += [separator if kept else "", left]
    return "".join(kept)


def _kept_members(value: dict[str, Any] | list[Any], keep: Keep, depth: int) -> Any:
    members = value.items() if isinstance(value, dict) else enumerate(value)
    kept = {}
    for key, member in members:
        written = jsontext.dumps(member)
        is_cut = (len(written) > _LONG or len(value) == 1) and depth < _DEEPEST
        if is_cut and isinstance(member, dict | list) and member:
            kept[key] = _kept_members(member, keep, depth + 1)
        elif is_cut and isinstance(member, str):
            kept[key] = _kept_text(member, keep)
        elif keep(written if isinstance(key, int) else f"{jsontext.dumps(key)}: {written}"):
            kept[key] = member
    return kept if isinstance(value, dict) else list(kept.values())

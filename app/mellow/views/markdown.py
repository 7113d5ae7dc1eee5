"""A model's Markdown as toned lines. Links and images stay text: nothing is opened or fetched."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from rich.cells import cell_len

from mellow.base.text import Line, Span, Tone, plain_text
from mellow.capture.masking.masker import TOKEN
from mellow.views.lines import BLANK

_FENCE_OR_BREAK = re.compile(r"^ {0,3}(`{3,}|~{3,})|\n\n+(?=\S)", re.MULTILINE)
_INLINE_TONES: dict[str, Tone] = {
    "strong": "strong",
    "em": "emphasis",
    "s": "removed",
    "link": "key",
}
_UNDERSCORE = "\U0010fffc"
# Past this a block is data, not prose, and parsing it at each new word would stall the screen.
_LONGEST_BLOCK = 20_000


def markdown_lines(text: str, indent: str = "") -> list[Line]:
    """Text that grows is parsed again only from its last block on."""
    lines = [line for block in _blocks(text) for line in (BLANK, *_block_lines(block))][1:]
    return [[(indent + line[0][0], line[0][1]), *line[1:]] if line else line for line in lines]


def _blocks(text: str) -> Iterator[str]:
    start, fence = 0, ""
    for found in _FENCE_OR_BREAK.finditer(text):
        if mark := found[1]:
            fence = "" if fence and mark.startswith(fence) else fence or mark
        elif not fence:
            yield text[start : found.start()]
            start = found.end()
    if text[start:].strip():
        yield text[start:]


@cache
def _parser() -> MarkdownIt:
    # With `reference` on, a line such as "[a]: b" would vanish.
    return MarkdownIt("js-default", {"maxNesting": 20}).disable("reference")


@lru_cache(maxsize=512)
def _block_lines(block: str) -> list[Line]:
    if len(block) > _LONGEST_BLOCK:
        return [[(line, "plain")] for line in block.split("\n")]
    # The underscores around a mask are no emphasis.
    guarded = TOKEN.sub(lambda mask: mask[0].replace("_", _UNDERSCORE), block)
    lines = _lines(SyntaxTreeNode(_parser().parse(guarded)))
    if guarded == block:
        return lines
    return [[(text.replace(_UNDERSCORE, "_"), tone) for text, tone in line] for line in lines]


def _lines(node: SyntaxTreeNode) -> list[Line]:
    match node.type:
        case "inline":
            return _split(list(_spans(node, "plain")))
        case "heading":
            return _split(list(_spans(node.children[0], "heading")))
        case "fence" | "code_block":
            code = node.content.removesuffix("\n").split("\n")
            return [[("│ ", "faint"), (line, "literal")] for line in code]
        case "hr":
            return [[("─" * 24, "faint")]]
        case "table":
            return _table(node)
        case "bullet_list" | "ordered_list":
            return [line for item in node.children for line in _list_item(item)]
    inner = [line for child in node.children for line in _lines(child)]
    return [[("▎ ", "faint"), *line] for line in inner] if node.type == "blockquote" else inner


def _list_item(item: SyntaxTreeNode) -> list[Line]:
    marker = f"{item.info}. " if item.info else "• "
    lines = _lines(item) or [BLANK]
    return [[(" " * len(marker) if n else marker, "accent"), *line] for n, line in enumerate(lines)]


def _table(table: SyntaxTreeNode) -> list[Line]:
    rows = [
        [
            list(_spans(cell.children[0], "strong" if cell.type == "th" else "plain"))
            for cell in row.children
        ]
        for section in table.children
        for row in section.children
    ]
    widths = [
        max(cell_len(plain_text(cell)) for cell in column) for column in zip(*rows, strict=False)
    ]

    def padded(cell: list[Span], width: int) -> list[Span]:
        return [*cell, (" " * (width - cell_len(plain_text(cell)) + 2), "plain")]

    return [
        [span for pair in zip(row, widths, strict=False) for span in padded(*pair)] for row in rows
    ]


def _spans(node: SyntaxTreeNode, tone: Tone) -> Iterator[Span]:
    for child in node.children:
        if child.type in ("softbreak", "hardbreak"):
            yield "\n", tone
        elif child.children:
            yield from _spans(child, _INLINE_TONES.get(child.type, tone))
        else:
            yield child.content, "literal" if child.type == "code_inline" else tone
        if child.type in ("link", "image") and child.markup != "autolink":
            yield f" ({child.attrs.get('href') or child.attrs.get('src')})", "muted"


def _split(spans: list[Span]) -> list[Line]:
    # The empty span takes the indent, which a wrapped line then hangs under.
    lines: list[list[Span]] = [[("", "plain")]]
    for span in spans:
        if span[0] == "\n":
            lines.append([("", "plain")])
        else:
            lines[-1].append(span)
    return list(lines)

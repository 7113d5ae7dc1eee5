"""Renders a model's Markdown as lines. Links and images stay text, and nothing is fetched."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from mellow.base.text import Line, Span, Tone
from mellow.capture.masking import TOKEN
from mellow.views.lines import BLANK, line_width, padded

if TYPE_CHECKING:
    from markdown_it.tree import SyntaxTreeNode

_FENCE_OR_BREAK = re.compile(r"^ {0,3}(`{3,}|~{3,})|\n\n+(?=\S)", re.MULTILINE)
_INLINE_TONES: dict[str, Tone] = {
    "strong": "strong",
    "em": "emphasis",
    "s": "removed",
    "link": "key",
}
_UNDERSCORE_STAND_IN = "\U0010fffc"
# A longer block is parsed in halves, or not at all: some Markdown takes quadratic time.
_LONGEST_BLOCK = 20_000


def markdown_lines(text: str, indent: str = "") -> list[Line]:
    """Renders Markdown. Blocks are cached, so of a growing text only the last is parsed again."""
    lines: list[Line] = []
    for block in _blocks(text):
        lines.append(BLANK)
        lines += [_indented(line, indent) for line in _block_lines(block)]
    return lines[1:]


def _indented(line: Line, indent: str) -> Line:
    if not line:
        return line
    (text, tone), *rest = line
    return [(indent + text, tone), *rest]


def _blocks(text: str) -> Iterator[str]:
    """Splits the text at blank lines, except inside a code fence."""
    start = 0
    open_fence = ""
    for found in _FENCE_OR_BREAK.finditer(text):
        fence = found[1]
        if open_fence:
            if fence and fence.startswith(open_fence):
                open_fence = ""
        elif fence:
            open_fence = fence
        else:
            yield text[start : found.start()]
            start = found.end()
    if text[start:].strip():
        yield text[start:]


@cache
def _parser() -> Callable[[str], "SyntaxTreeNode"]:
    # Imported late: the dashboard's first frame does not need it.
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

    # With `reference` on, a line such as "[a]: b" would vanish.
    parser = MarkdownIt("js-default", {"maxNesting": 20}).disable("reference")
    return lambda text: SyntaxTreeNode(parser.parse(text))


@lru_cache(maxsize=512)
def _block_lines(block: str) -> list[Line]:
    if len(block) > _LONGEST_BLOCK:
        middle = block.find("\n", len(block) // 2)
        if middle < 0 or "```" in block or "~~~" in block:
            return [[(line, "plain")] for line in block.split("\n")]
        return [*_block_lines(block[:middle]), *_block_lines(block[middle + 1 :])]
    # A stand-in keeps the underscores around a mask from being read as emphasis.
    guarded = TOKEN.sub(lambda mask: mask[0].replace("_", _UNDERSCORE_STAND_IN), block)
    lines = _lines(_parser()(guarded))
    if guarded == block:
        return lines
    return [
        [(text.replace(_UNDERSCORE_STAND_IN, "_"), tone) for text, tone in line] for line in lines
    ]


def _lines(node: "SyntaxTreeNode") -> list[Line]:
    match node.type:
        case "inline":
            return _split_at_breaks(list(_spans(node, "plain")))
        case "heading":
            return _split_at_breaks(list(_spans(node.children[0], "heading")))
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
    if node.type == "blockquote":
        return [[("▎ ", "faint"), *line] for line in inner]
    return inner


def _list_item(item: "SyntaxTreeNode") -> list[Line]:
    marker = f"{item.info}. " if item.info else "• "
    lines: list[Line] = []
    for line in _lines(item) or [BLANK]:
        lines.append([(marker, "accent"), *line])
        marker = " " * len(marker)
    return lines


def _table(table: "SyntaxTreeNode") -> list[Line]:
    rows = []
    for section in table.children:
        for row in section.children:
            rows.append([_table_cell(cell) for cell in row.children])
    widths = [max(map(line_width, column)) for column in zip(*rows, strict=False)]
    lines: list[Line] = []
    for cells in rows:
        spans: list[Span] = []
        for cell, width in zip(cells, widths, strict=False):
            spans += padded(cell, width + 2)
        lines.append(spans)
    return lines


def _table_cell(cell: "SyntaxTreeNode") -> Line:
    tone: Tone = "strong" if cell.type == "th" else "plain"
    return list(_spans(cell.children[0], tone))


def _spans(node: "SyntaxTreeNode", tone: Tone) -> Iterator[Span]:
    for child in node.children:
        if child.type in ("softbreak", "hardbreak"):
            yield "\n", tone
        elif child.markup == "__" and _is_one_name(child):
            # `__init__.py` is a name, though Markdown takes it for bold.
            yield from [("__", tone), *_spans(child, tone), ("__", tone)]
        elif child.children:
            yield from _spans(child, _INLINE_TONES.get(child.type, tone))
        elif child.type == "code_inline":
            yield child.content, "literal"
        else:
            yield child.content, tone
        if child.type in ("link", "image") and child.markup != "autolink":
            yield f" ({child.attrs.get('href') or child.attrs.get('src')})", "muted"


def _is_one_name(node: "SyntaxTreeNode") -> bool:
    return len(node.children) == 1 and node.children[0].content.isidentifier()


def _split_at_breaks(spans: list[Span]) -> list[Line]:
    # The empty span takes the indent, which a wrapped line then hangs under.
    lines: list[list[Span]] = [[("", "plain")]]
    for span in spans:
        if span[0] == "\n":
            lines.append([("", "plain")])
        else:
            lines[-1].append(span)
    return list(lines)

"""The layout of a .http file, as VS Code's REST Client and JetBrains' HTTP Client read it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from mellow.base.text import split_lines

SEPARATOR = re.compile(r"\s*#{3,}(.*)", re.S)
COMMENT = re.compile(r"\s*(?:#|//)")
DIRECTIVE = re.compile(r"\s*(?:#|//)\s*@([\w-]+)(?:\s*=\s*|\s+|$)(.*)", re.S)
DEFINITION = re.compile(r"\s*@([^\s=]+)\s*=(.*)", re.S)
INCLUDE = re.compile(r"<(@[\w-]*)?[ \t]++(?!\{%)([^<>\n]+)")

_GRAPHQL_HEADER = re.compile(r"\s*x-request-type\s*:\s*graphql\s*", re.I)
_SCRIPT = re.compile(r"[<>]\s+\{%")
_HANDLER = re.compile(r">\s+(?:\{%|\S+\.js\s*$)|>>!?\s+\S+\s*$|<>\s+\S+\s*$")


@dataclass(slots=True)
class RequestBlock:
    """The lines from one `###` to the next, sorted into four lists."""

    first_line: int
    before: list[str] = field(default_factory=list)
    head: list[str] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    """Starts with the blank line."""
    after: list[str] = field(default_factory=list)
    name: str = ""

    @property
    def lines(self) -> list[str]:
        return [*self.before, *self.head, *self.body, *self.after]

    @property
    def is_graphql(self) -> bool:
        return any(_GRAPHQL_HEADER.fullmatch(line) for line in self.head)

    def directives(self) -> Iterator[tuple[str, str]]:
        """The name and value of each `# @name value` before the request."""
        for line in self.before:
            if found := DIRECTIVE.fullmatch(line):
                yield found[1].lower(), found[2].strip()


def blocks_of(text: str, default_name: str) -> list[RequestBlock]:
    """Split a file into blocks, and give each request a name of its own."""
    lines = split_lines(text) if "\n" in text else text.split("\r")
    starts = [0, *(at for at, line in enumerate(lines) if at and SEPARATOR.fullmatch(line))]
    ends = [*starts[1:], len(lines)]
    blocks = [_block(lines[start:end], start + 1) for start, end in zip(starts, ends, strict=True)]
    taken: set[str] = set()
    for number, block in enumerate([block for block in blocks if block.head], 1):
        title = SEPARATOR.fullmatch(block.lines[0])
        name = dict(block.directives()).get("name")
        if not name and title:
            name = title[1].strip()
        if not name:
            name = default_name
        if name in taken:
            name = f"{name} #{number}"
        block.name = name
        taken.add(block.name)
    return blocks


def variables_of(blocks: list[RequestBlock]) -> dict[str, str]:
    """The file's `@name = value` definitions."""
    lines = (line for block in blocks for line in block.before + block.after)
    return {found[1]: found[2].strip() for found in map(DEFINITION.fullmatch, lines) if found}


def _block(lines: list[str], first_line: int) -> RequestBlock:
    start = 0
    in_script = False
    for line in lines:
        if _SCRIPT.match(line):
            in_script = True
        if not in_script and not _is_outside_request(line) and not INCLUDE.fullmatch(line):
            break
        if "%}" in line:
            in_script = False
        start += 1
    end = next((at for at in range(start, len(lines)) if _HANDLER.match(lines[at])), len(lines))
    while end > start and _is_outside_request(lines[end - 1]):
        end -= 1
    blank = next((at for at in range(start, end) if not lines[at].strip()), end)
    return RequestBlock(
        first_line,
        before=lines[:start],
        head=lines[start:blank],
        body=lines[blank:end],
        after=lines[end:],
    )


def _is_outside_request(line: str) -> bool:
    """Whether a line is blank, a comment or a variable's definition."""
    return not line.strip() or bool(COMMENT.match(line) or DEFINITION.fullmatch(line))

"""The manual's pages, read as Markdown."""

from functools import cache

from markdown_it import MarkdownIt

from tests.support.paths import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]


@cache
def tokens(page):
    """In reading order, each line's own tokens after it."""
    parsed = MarkdownIt().enable("table").parse(page.read_text())
    return [token for block in parsed for token in (block, *(block.children or ()))]


def blocks(page, *languages):
    """The language of an indented block is ""."""
    found = (token for token in tokens(page) if token.type in ("fence", "code_block"))
    return [token.content for token in found if token.info.partition(" ")[0] in languages]


def code_spans(page):
    return [token.content for token in tokens(page) if token.type == "code_inline"]


def from_every_page(examples_of):
    """Each example with its page's name, which a failure then shows."""
    return [(page.name, example) for page in PAGES for example in examples_of(page)]

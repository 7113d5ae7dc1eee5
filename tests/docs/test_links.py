import re
from itertools import pairwise

from tests.docs.pages import DOCS, PAGES, code_spans, from_every_page, tokens
from tests.support.paths import ROOT


def links(page):
    """Each relative link, as a file and an anchor."""
    for token in tokens(page):
        target = token.attrs.get("href") or token.attrs.get("src")
        if target and "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    titles = (text.content for tag, text in pairwise(tokens(page)) if tag.type == "heading_open")
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        (name, file.name, anchor)
        for name, (file, anchor) in from_every_page(links)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    listed = {file for file, _ in links(ROOT / "README.md")}
    assert [page.name for page in PAGES if DOCS in page.parents and page not in listed] == []


def test_the_architecture_page_names_only_files_and_names_that_exist():
    package = ROOT / "app" / "mellow"
    spans = set(code_spans(DOCS / "internals" / "architecture.md"))
    paths = [span for span in spans if re.fullmatch(r"[\w/]+(/|\.py)", span)]
    names = {word for span in spans if re.fullmatch(r"[\w.]+", span) for word in span.split(".")}
    source = "".join(path.read_text() for path in package.rglob("*.py"))

    assert [
        path for path in paths if not ((package / path).exists() or (ROOT / path).exists())
    ] == []
    assert names - set(re.findall(r"\w+", source)) <= {"pyproject"}


def test_the_files_that_the_manual_names_exist():
    named = [
        (name, span)
        for name, span in from_every_page(code_spans)
        if re.fullmatch(r"(app|benchmarks|examples|tests|widgets)/[\w./]*", span)
        # The reader of the dialect recipe creates these.
        and "acme" not in span
    ]
    assert named and [(name, path) for name, path in named if not (ROOT / path).exists()] == []

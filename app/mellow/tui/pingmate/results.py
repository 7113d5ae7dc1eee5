"""PingMate's results: one version's answers, beside those of another."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from textual.app import ComposeResult

from mellow.analysis.diff import compare
from mellow.base.records import Entry
from mellow.base.text import Line, Span
from mellow.capture.events import Streamed
from mellow.replay.pingmate.repeats import Samples
from mellow.replay.pingmate.versions import Answer, Version, Versions
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import DashboardSource, Pane
from mellow.tui.pingmate.columns import AnswerColumn, grid_lines, is_cut, pair_lines
from mellow.tui.reader import Reader
from mellow.views import cells
from mellow.views.detail import Detail
from mellow.views.diff import diff_lines
from mellow.views.lines import BLANK, Joined, note, separated, spaced
from mellow.views.samples import samples_lines, uptime
from mellow.views.stream import live_lines
from mellow.views.timing import timing_lines
from mellow_widgets.bar import PageBar
from mellow_widgets.nodes import Node
from mellow_widgets.tree_search import Query

COMPARE = "Compare"
SAMPLES = "Samples"
WATCH = "Watch"

_MARGINS = 4
_DOT: Span = (" · ", "muted")


class Results(Pane):
    """Shows a version as pages: Compare, Changes, Response, Headers, Timing and so on."""

    DEFAULT_CSS = "Results > Reader { height: 1fr; }"

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.versions = Versions()
        self.shown: Version | None = None
        self.pinned: Version | None = None
        """The version that the user chose to compare the others with."""
        self.samples: Samples | None = None
        self.watched: Samples | None = None
        self.page = COMPARE
        self.reader = Reader(source, gate)
        self._page_bar = PageBar(fill="─")
        self._is_unfolded = False
        self._drawn: tuple[str, Version | None] | None = None

    @property
    def baseline(self) -> Version | None:
        """What the shown version is compared with: the pinned one, the original, or its parent."""
        if self.pinned and self.pinned is not self.shown:
            return self.pinned
        if self.shown is None:
            return self.versions.numbered(0)
        if self.shown.number == 0 or len(self.shown.answers) > 1:
            return None
        return self.versions.numbered(0) or self.versions.numbered(self.shown.parent)

    @property
    def answers(self) -> list[Answer]:
        """The answers that have ended, of the shown version or else of the original."""
        version = self.shown or self.baseline
        return [answer for answer in version.answers if answer.entry] if version else []

    def compose(self) -> ComposeResult:
        yield self._page_bar
        yield self.reader

    def reset(self, versions: Versions, watched: Samples | None) -> None:
        """Starts afresh, for another request."""
        self.versions = versions
        self.watched = watched
        self.shown = None
        self.pinned = None
        self.samples = None
        self.show_page(COMPARE)

    def show_version(self, version: Version | None) -> None:
        self.shown = version
        self.show_page()

    def stream(self, event: Streamed) -> bool:
        """Notes text that is arriving. Returns whether it is for a send of this request."""
        for version in self.versions.all[-1:]:
            for answer in version.answers:
                if answer.record and answer.record.id == event.id and not answer.entry:
                    answer.streamed = event
                    return True
        return False

    def turn_page(self, step: int) -> None:
        pages = list(self._pages())
        self.show_page(pages[(pages.index(self.page) + step) % len(pages)])

    async def find(self, text: str) -> bool:
        """Searches the page, and takes the focus if the text is there. Returns whether it is."""
        is_found = bool(await self.reader.viewer.search(Query.typed(text)))
        if is_found:
            self.give_focus(self.reader.viewer)
        return is_found

    def toggle_fold(self) -> None:
        self._is_unfolded = not self._is_unfolded
        self.show_page("Changes")

    def show_page(self, page: str | None = None) -> None:
        """Shows a page. Without one, or if it does not exist, it redraws the current page."""
        pages = self._pages()
        if page in pages:
            self.page = page
        elif self.page not in pages:
            self.page = COMPARE
        self.set_class(self.shown is None and not self.watched, "-unsent")
        self.show_focus()
        self.start_action(partial(self._fill, pages[self.page]), "page")

    def show_focus(self) -> None:
        names = [version.name for version in (self.baseline, self.shown) if version]
        right: Line = [(f" {' → '.join(names)} ", "muted")] if self.shown else ()
        self._page_bar.lead = [("━", "accent") if self.has_focus_within else ("─", "faint")]
        self._page_bar.show_pages(list(self._pages()), self.page, right)

    def on_page_bar_chosen(self, event: PageBar.Chosen) -> None:
        event.stop()
        self.show_page(event.page)

    def on_resize(self) -> None:
        if self.page == COMPARE:
            self.show_page()

    def _pages(self) -> dict[str, Callable[[], Node]]:
        """The pages that there are now, in order, each with the function that makes it."""
        width = max(20, self.size.width - _MARGINS)
        pages: dict[str, Callable[[], Node]] = {COMPARE: partial(self._comparison, width)}
        if any(old.entry and new.entry for old, new in self._pairs()):
            pages["Changes"] = lambda: Node(lines=self._changes())
        answers = self.answers
        for number, answer in enumerate(answers, 1):
            if answer.entry:
                name = f"Response {number}" if len(answers) > 1 else "Response"
                pages[name] = Detail(answer.entry).response_tree
        if answers:
            pages["Headers"] = lambda: Node(lines=self._headers())
            pages["Timing"] = lambda: Node(lines=timing_lines(self._named_entries()))
        samples = self.samples
        if samples:
            pages[SAMPLES] = lambda: Node(lines=samples_lines(samples))
        watched = self.watched
        if watched:
            pages[WATCH] = lambda: Node(
                lines=Joined([[uptime(watched)], BLANK], samples_lines(watched))
            )
        return pages

    def _pairs(self) -> list[tuple[Answer, Answer]]:
        """Each shown answer with the baseline's answer from the same model, or else its first."""
        baseline = self.baseline
        if not baseline or not self.shown:
            return []
        if len(self.shown.answers) == 1 and len(baseline.answers) > 1:
            [new] = self.shown.answers
            same = [old for old in baseline.answers if old.model == new.model]
            return [(old, new) for old in same or baseline.answers]
        by_model = {answer.model: answer for answer in baseline.answers}
        return [(by_model.get(new.model, baseline.answers[0]), new) for new in self.shown.answers]

    def _comparison(self, width: int) -> Node:
        """The columns. An answer that is too long for its column follows whole, for searches."""
        answers = self.answers
        if self.shown and not self.baseline and len(self.shown.answers) == 1 and answers:
            [answer] = answers
            assert answer.entry, "Only answers that have ended are listed."
            heading = [*self._change(), *_column(self.shown, answer).heading]
            return Node(lines=heading, children=[Detail(answer.entry).result_tree()])
        whole = []
        for name, entry in self._named_entries():
            detail = Detail(entry)
            if is_cut(detail.result()):
                whole.append(Node([(f"All of {name}", "heading")], children=[detail.result_tree()]))
        return Node(lines=Joined(self._change(), self._columns(width)), children=whole)

    def _change(self) -> list[Line]:
        """What the shown version changed, if it is not the one that the editor has."""
        shown = self.shown
        if shown is None or shown is self.versions.current:
            return []
        return [[(f"{shown.name}: ", "strong"), (shown.change, "warning")]]

    def _columns(self, width: int) -> Sequence[Line]:
        shown = self.shown
        baseline = self.baseline
        if shown is None:
            not_sent = note(f"Not sent yet. {self.key_of('send', while_typing=True)} sends it.")
            if baseline is None:
                return not_sent
            unsent = AnswerColumn([[("draft", "muted")]], not_sent)
            return grid_lines([_column(baseline, baseline.answers[0]), unsent], width)
        if baseline is None:
            return grid_lines([_column(shown, answer) for answer in shown.answers], width)
        bands = []
        for old, new in self._pairs():
            before = _column(baseline, old)
            after = _column(shown, new)
            if old.entry and new.entry:
                bands.append(pair_lines(before, after, width))
            else:
                bands.append(grid_lines([before, after], width))
        return spaced(bands)

    def _changes(self) -> Sequence[Line]:
        pairs = self._pairs()
        blocks = []
        for old, new in pairs:
            if old.entry and new.entry:
                title: list[Line] = [[(new.model, "heading")]] if len(pairs) > 1 else []
                lines = diff_lines(compare(old.entry, new.entry), unfolded=self._is_unfolded)
                blocks.append([*title, *lines])
        return spaced(blocks)

    def _headers(self) -> Sequence[Line]:
        return spaced(Detail(answer.entry).headers() for answer in self.answers if answer.entry)

    def _named_entries(self) -> list[tuple[str, Entry]]:
        return [
            (f"{version.name} {answer.model}".strip(), answer.entry)
            for version in (self.baseline, self.shown)
            if version
            for answer in version.answers
            if answer.entry
        ]

    async def _fill(self, page: Callable[[], Node]) -> None:
        if not self.has_focus_within:
            release_keys()
        # Samples change on this thread, so they are read on it.
        node = page() if self.page in (SAMPLES, WATCH) else await asyncio.to_thread(page)
        drawn = (self.page, self.shown)
        if drawn == self._drawn and self.page in (COMPARE, SAMPLES, WATCH):
            self.reader.update(node)
        else:
            self.reader.show(node, None)
        self._drawn = drawn


def _column(version: Version, answer: Answer) -> AnswerColumn:
    title: list[Span] = [(f"{version.name}  ", "strong")]
    heading: list[Line] = [title]
    facts = title
    if answer.model:
        title.append((answer.model, "accent"))
        facts = []
        heading.append(facts)
    if answer.entry is None:
        facts.append(("running", "accent"))
        return AnswerColumn(heading, live_lines(answer.streamed))
    record = answer.entry.record
    facts += cells.verdict(record)
    measures: list[Span] = []
    if record.input_tokens is not None or record.output_tokens is not None:
        measures.append((f"{cells.tokens(record)[0]} tok", "muted"))
    if record.kind == "model" and record.cost is not None:
        measures.append(cells.cost(record))
    if measures:
        facts += [_DOT, *separated(measures, _DOT)]
    return AnswerColumn(heading, Detail(answer.entry).result())

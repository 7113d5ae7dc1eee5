"""Stands in for the table while it has no rows."""

from textual.app import ComposeResult

from mellow.capture.providers import Listing
from mellow.tui import welcome
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import DashboardSource, Pane
from mellow_widgets.viewer import Viewer


class EmptyState(Pane):
    """Says why there are no rows. For an empty log it also looks for models to suggest."""

    DEFAULT_CSS = "EmptyState Viewer { height: 1fr; padding: 1 0 0 3; }"

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.viewer = Viewer()
        self.display = False
        self._listings: list[Listing] | None = None

    def compose(self) -> ComposeResult:
        yield self.viewer

    def explain(self, filter_text: str, *, is_searching: bool) -> None:
        self.display = True
        if is_searching and not filter_text:
            self.viewer.show([[("Loading…", "muted")]])
            return
        if filter_text:
            self.workers.cancel_group(self, "looking")
            self.viewer.show(welcome.no_match(self, filter_text, is_searching=is_searching))
            return
        self.viewer.show(welcome.first_steps(self, self._listings))
        if self.source.core and not self.has_worker_in("looking"):
            self.start_action(self._look_for_models, "looking")

    def hide(self) -> None:
        self.display = False
        self.workers.cancel_group(self, "looking")

    async def _look_for_models(self) -> None:
        release_keys()
        async for listings in welcome.changing_listings(self.source.live_core):
            self._listings = listings
            self.viewer.show(welcome.first_steps(self, listings))

"""The Server tab's pane."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from mellow.base.text import Line
from mellow.tui import tabs
from mellow.tui.actions import bindings
from mellow.tui.keygate import KeyGate
from mellow.tui.pane import TALL_SCREEN, DashboardSource, Pane, async_action
from mellow.tui.server.api_page import ApiPage
from mellow.tui.server.doctor_page import DoctorPage
from mellow.tui.server.keys_page import KeysPage
from mellow.tui.server.page import Page
from mellow_widgets.bar import PageBar


class Server(Pane):
    """Switches between the Doctor, Keys and API pages, and passes each action to its page."""

    SCOPE = tabs.SERVER.name
    BINDINGS: ClassVar[list[BindingType]] = bindings(SCOPE)
    DEFAULT_CSS = "Server.-tall > PageBar { margin: 1 0; }"

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.doctor = DoctorPage(source, gate)
        self.keys = KeysPage(source, gate)
        self.api = ApiPage(source, gate, self.keys.key_cache)
        self.page: Page = self.doctor
        self._pages: dict[str, Page] = {"Doctor": self.doctor, "Keys": self.keys, "API": self.api}
        self._bar = PageBar(fill="─", lead=[("─", "faint")])

    def compose(self) -> ComposeResult:
        yield self._bar
        yield from self._pages.values()

    def activate(self) -> None:
        self._turn_to(self.page)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action == "turn_page" or action in self.page.actions

    def on_resize(self) -> None:
        self.set_class(self.app.size.height >= TALL_SCREEN, "-tall")

    def on_page_changed(self) -> None:
        name = next(name for name, page in self._pages.items() if page is self.page)
        status_line = self.page.status_line
        right: Line = ()
        if status_line:
            right = [(" ", "plain"), *status_line, (" ", "plain"), ("─", "faint")]
        self._bar.show_pages(list(self._pages), name, right)
        self.refresh_bindings()

    def on_page_bar_chosen(self, event: PageBar.Chosen) -> None:
        event.stop()
        self._turn_to(self._pages[event.page])

    def action_turn_page(self, step: int) -> None:
        pages = list(self._pages.values())
        self._turn_to(pages[(pages.index(self.page) + step) % len(pages)])

    def action_check(self) -> None:
        self.doctor.run_checks()

    @async_action
    async def action_probe(self) -> None:
        await self.doctor.probe()

    @async_action
    async def action_copy(self) -> None:
        await self.doctor.copy()

    @async_action
    async def action_new_key(self) -> None:
        await self.keys.create()

    @async_action
    async def action_revoke(self) -> None:
        await self.keys.revoke()

    @async_action
    async def action_open(self) -> None:
        await self.api.open_in_pingmate()

    def on_table_chosen(self) -> None:
        if self.page is self.api:
            self.action_open()

    def _turn_to(self, page: Page) -> None:
        self.page = page
        for other in self._pages.values():
            other.display = other is page
        page.activate()
        self.on_page_changed()

"""This build's routes, each with its reference and a request that is ready to send."""

from collections.abc import Collection
from functools import cache

from textual.app import ComposeResult

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.text import Line, Span
from mellow.ingest.server.api.examples import example_of
from mellow.ingest.server.api.openapi import describe
from mellow.ingest.server.api.route import Route
from mellow.ingest.server.api.routes import ROUTES
from mellow.replay.pingmate.draft import Draft
from mellow.runtime.agents import load_agents
from mellow.tui.keygate import KeyGate
from mellow.tui.pane import DashboardSource, EditDraft
from mellow.tui.server.page import KeyCache, Page
from mellow.views.reference import Reference, needed_key
from mellow_widgets.table import Column, Table
from mellow_widgets.viewer import Viewer

_WIDE = 130
_COLUMNS = (
    Column("", 4),
    Column("route", 22),
    Column("key", 11, min_table_width=50),
    Column("does", min_table_width=50),
)


class ApiPage(Page):
    """Lists the server's routes, with the reference for the selected one."""

    DEFAULT_CSS = """
    ApiPage { layout: horizontal; }
    ApiPage > Table { width: 30; height: 1fr; }
    ApiPage.-wide > Table { width: 55%; }
    ApiPage > Viewer {
        width: 1fr; height: 1fr; padding-left: 1; border-left: solid $foreground 22%;
    }
    """

    def __init__(self, source: DashboardSource, gate: KeyGate, key_cache: KeyCache) -> None:
        super().__init__(source, gate)
        self.table = Table(_COLUMNS).add_class("zoomable")
        self.viewer = Viewer().add_class("zoomable")
        self._key_cache = key_cache

    @property
    def status_line(self) -> Line:
        url = self._url
        if url:
            return [(url, "muted")]
        return [("the server is not running", "warning")]

    @property
    def actions(self) -> Collection[str]:
        return ("open",)

    def compose(self) -> ComposeResult:
        yield from (self.table, self.viewer)

    def activate(self) -> None:
        if not self.table.keys:
            keys = [f"{route.method} {route.path}" for route in ROUTES]
            self.table.show(keys, lambda row: _cells(ROUTES[row]))
            self.on_table_moved()
        self.give_focus(self.table)

    def on_resize(self) -> None:
        self.set_class(self.size.width >= _WIDE, "-wide")

    def on_table_moved(self) -> None:
        route = ROUTES[self.table.cursor]
        self.viewer.show(_reference().lines(route.method, route.path, example_of(route).body))

    async def open_in_pingmate(self) -> None:
        # Never use the port in the settings: another program may be listening on it.
        url = self._url
        if not url:
            raise UsageError(
                f"Your server is not running. {self.key_of('start_server')} starts it."
            )
        core = self.source.live_core
        route = ROUTES[self.table.cursor]
        agents, _ = load_agents(core.home.agents_folder)
        listings = await core.catalogue.listings() if route.method == "POST" else ()
        example = example_of(route, listings, *[agent.title for agent in agents[:1]])
        body = b""
        headers = []
        if example.body:
            body = jsontext.dumps(example.body, indent=2).encode()
            headers.append(("Content-Type", "application/json"))
        if example.scope:
            key = await self._key_cache.key_for(example.scope, self.ask)
            if key:
                headers.append(("Authorization", f"Bearer {key}"))
        draft = Draft(route.method, url + example.target, headers, body)
        # A model's name comes from its provider, and must not be taken for a {{variable}}.
        draft = draft.keeping_literal(body.decode()).masked(core.capture.caught_up_masker())
        self.post_message(EditDraft(draft))

    @property
    def _url(self) -> str | None:
        return next(
            (peer.url for peer in self.source.live_core.bridge.peers if peer.role == "server"), None
        )


@cache
def _reference() -> Reference:
    return Reference(describe(ROUTES))


def _cells(route: Route) -> list[Span]:
    key = needed_key(_reference().operation(route.method, route.path))
    return [(route.method, "key"), (route.path, "plain"), key, (route.summary, "muted")]

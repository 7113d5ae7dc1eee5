"""The screen that holds the panes, and gives one of them the whole screen on request."""

from textual.dom import DOMNode
from textual.geometry import Region
from textual.screen import Screen
from textual.widget import Widget

from mellow_widgets.painting import Painted

_ALWAYS_SHOWN = ("tabs", "message", "hints")


class Zoom:
    def __init__(self) -> None:
        self._grown: list[DOMNode] = []
        self._hidden: list[DOMNode] = []

    def toggle(self, focused: Widget | None) -> None:
        if self._grown or not focused:
            self.out()
            return
        path = focused.ancestors_with_self[: -len(focused.screen.ancestors_with_self)]
        while path and not path[0].has_class("zoomable"):
            del path[0]
        self._grown = [node.add_class("-zoomed") for node in path]
        siblings = (child for node in path if node.parent for child in node.parent.children)
        self._hidden = [n for n in siblings if n not in path and n.id not in _ALWAYS_SHOWN]
        for node in self._hidden:
            node.add_class("-zoomed-away").visible = False

    def keep_in_view(self, widget: Widget) -> None:
        """An action may need a pane that the zoom hides."""
        if any(node in self._hidden for node in widget.ancestors_with_self):
            self.out()

    def out(self) -> None:
        for node in self._grown:
            node.remove_class("-zoomed")
        for node in self._hidden:
            node.remove_class("-zoomed-away").styles.clear_rule("visibility")
        self._grown = []
        self._hidden = []


class Dashboard(Screen[None]):
    AUTO_FOCUS = None
    DEFAULT_CSS = """
    Dashboard { overflow: hidden; }
    Dashboard #tabs, Dashboard Hints { background: $surface; }
    Dashboard #panes { height: 1fr; }
    Dashboard #message { height: auto; max-height: 5; padding-left: 1; background: $panel; }
    Dashboard .-zoomed { width: 1fr !important; height: 1fr !important; }
    Dashboard .-zoomed-away {
        width: 0 !important; height: 0 !important; border: none !important;
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self.zoom = Zoom()
        self._places: dict[Widget, Region] = {}

    def on_mount(self) -> None:
        self.screen_layout_refresh_signal.subscribe(self, lambda _: self._repaint_if_moved())

    def _repaint_if_moved(self) -> None:
        # After a hidden widget has refreshed, Textual can move others without repainting them.
        places: dict[Widget, Region] = {w: w.region for w in self.walk_children(Painted)}
        if places != self._places:
            self._places = places
            self.refresh()

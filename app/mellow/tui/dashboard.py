"""The main screen, which holds the panes and can zoom one of them."""

from textual.dom import DOMNode
from textual.geometry import Region
from textual.screen import Screen
from textual.widget import Widget

from mellow_widgets.painting import PaintedWidget

_ALWAYS_SHOWN = ("tabs", "message", "story", "hints")


class Zoom:
    """Gives the focused pane the whole screen, by enlarging it and hiding its siblings."""

    def __init__(self) -> None:
        self._enlarged: list[DOMNode] = []
        self._hidden: list[DOMNode] = []

    def toggle(self, focused: Widget | None) -> None:
        if self._enlarged or not focused:
            self.out()
            return
        # The path from the nearest zoomable ancestor up to the screen, which is left out.
        path = focused.ancestors_with_self[: -len(focused.screen.ancestors_with_self)]
        while path and not path[0].has_class("zoomable"):
            del path[0]
        self._enlarged = [node.add_class("-zoomed") for node in path]
        siblings = (child for node in path if node.parent for child in node.parent.children)
        self._hidden = [
            node for node in siblings if node not in path and node.id not in _ALWAYS_SHOWN
        ]
        for node in self._hidden:
            node.add_class("-zoomed-away").visible = False

    def keep_in_view(self, widget: Widget) -> None:
        """Zooms out if the zoom hides this widget."""
        if any(node in self._hidden for node in widget.ancestors_with_self):
            self.out()

    def out(self) -> None:
        for node in self._enlarged:
            node.remove_class("-zoomed")
        for node in self._hidden:
            node.remove_class("-zoomed-away").styles.clear_rule("visibility")
        self._enlarged = []
        self._hidden = []


class Dashboard(Screen[None]):
    """The screen under all dialogs."""

    AUTO_FOCUS = None
    DEFAULT_CSS = """
    Dashboard { overflow: hidden; }
    Dashboard #tabs, Dashboard Hints { background: $surface; }
    Dashboard #middle, Dashboard #panes { height: 1fr; }
    Dashboard #middle.-beside { layout: horizontal; }
    Dashboard #middle.-beside > #panes { width: 5fr; }
    Dashboard .zoomable:focus-within { background: $foreground 3%; }
    Dashboard #message { height: auto; max-height: 5; padding-left: 1; background: $panel; }
    Dashboard #story { padding-left: 1; background: $panel; }
    Dashboard .-zoomed { width: 1fr !important; height: 1fr !important; }
    Dashboard .-zoomed-away {
        width: 0 !important; height: 0 !important; border: none !important;
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self.zoom = Zoom()
        self._regions: dict[Widget, Region] = {}

    def on_mount(self) -> None:
        self.screen_layout_refresh_signal.subscribe(self, lambda _: self._repaint_if_moved())

    def _repaint_if_moved(self) -> None:
        # After a hidden widget has refreshed, Textual can move others without repainting them.
        regions: dict[Widget, Region] = {
            widget: widget.region for widget in self.walk_children(PaintedWidget)
        }
        if regions != self._regions:
            self._regions = regions
            self.refresh()

"""PingMate's top line: the method, the URL, the model and Send."""

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal

from mellow.base.text import Line, one_line
from mellow.replay.pingmate.draft import REFERENCE, Draft
from mellow_widgets.bar import Bar
from mellow_widgets.editor import Editor
from mellow_widgets.painting import width_of

_PLACEHOLDER = "Type a URL, or paste a curl command"
_LONGEST_LABEL = 26


class _Button(Bar):
    """A label that runs one of the pane's actions when it is clicked. An empty one is hidden."""

    def __init__(self, action: str, classes: str) -> None:
        super().__init__(classes=classes)
        self.action = action

    def set_label(self, label: Line) -> None:
        self.display = bool(label)
        self.styles.width = width_of(label)
        self.show(label)

    async def on_click(self, event: events.Click) -> None:
        event.stop()
        await self.app.run_action(self.action, self.query_ancestor("PingMate"))


class UrlBar(Horizontal):
    """Shows where the draft goes. Its editor takes the URL's place while that is typed."""

    DEFAULT_CSS = """
    UrlBar { height: auto; background: $surface; }
    UrlBar > .picker { background: $primary 25%; }
    UrlBar > .menu, UrlBar > .model { margin-right: 1; }
    UrlBar > .send { background: $primary 60%; }
    UrlBar > .picker:hover, UrlBar > .send:hover { background: $primary 75%; }
    UrlBar > .url { width: 1fr; margin: 0 1; }
    UrlBar > Editor { width: 1fr; height: auto; max-height: 6; margin: 0 1; display: none; }
    """

    def __init__(self) -> None:
        super().__init__()
        self.editor = Editor(enter_submits=True, placeholder=_PLACEHOLDER)
        self._menu = _Button("request_list", "picker menu")
        self._method = _Button("method", "picker method")
        self._url = _Button("url", "url")
        self._environment = _Button("environment", "picker model")
        self._model = _Button("model", "picker model")
        self._send = _Button("send", "send")

    def compose(self) -> ComposeResult:
        yield from (self._menu, self._method, self._url, self.editor)
        yield from (self._environment, self._model, self._send)

    def set_typing(self, is_typing: bool) -> None:
        self.editor.display = is_typing
        self._url.display = not is_typing

    def set_menu(self, is_shown: bool) -> None:
        """Shows the button for the list of requests, for a screen with no room for the list."""
        self._menu.set_label([(" ≡ ", "strong")] if is_shown else ())

    def show(self, draft: Draft, model: str, environment: str, is_sending: bool) -> None:
        self._method.set_label(_picker(draft.method))
        self._url.show(_url_line(draft))
        self._environment.set_label(_picker(environment))
        self._model.set_label(_picker(model))
        self._send.action = "cancel" if is_sending else "send"
        self._send.set_label([(" Stop " if is_sending else " Send ", "strong")])


def _picker(value: str) -> Line:
    if not value:
        return ()
    return [(f" {one_line(value, _LONGEST_LABEL)} ", "strong"), ("▾ ", "muted")]


def _url_line(draft: Draft) -> Line:
    if not draft.url:
        return [(_PLACEHOLDER, "muted")]
    line: Line = []
    end = 0
    for found in REFERENCE.finditer(draft.url):
        line = [*line, (draft.url[end : found.start()], "plain"), (found[0], "literal")]
        end = found.end()
    return [*line, (draft.url[end:], "plain")]

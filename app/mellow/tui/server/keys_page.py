"""Lists, creates and revokes access keys."""

from collections.abc import Callable, Collection
from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from mellow.base.errors import UsageError
from mellow.base.text import Line, Span, plural
from mellow.base.units import to_datetime
from mellow.ingest.server.keys import SCOPES, AccessKey, KeyRing, read_expiry
from mellow.tui import clipboard
from mellow.tui.keygate import KeyGate
from mellow.tui.pane import DashboardSource
from mellow.tui.server.page import KeyCache, Page
from mellow.views.lines import BLANK, note
from mellow_widgets.dialogs import Dialog
from mellow_widgets.form import CheckField, FieldError, Form, TextField
from mellow_widgets.table import Column, Table
from mellow_widgets.viewer import Viewer

T = TypeVar("T")

_COLUMNS = (
    Column("name", 18, wide_width=32),
    Column("scopes"),
    Column("created", 17),
    Column("expires", 18),
)
_SCOPE_LINES: list[Line] = [
    [(f"  {scope:<12}", "literal"), (allows, "muted")] for scope, allows in SCOPES.items()
]
_WHO_NEEDS_ONE = (
    "Programs on this machine need none, unless they use a provider key that Mellow holds."
)


def _no_keys(key: str) -> list[Line]:
    return [
        [("There are no access keys. ", "plain"), (key, "accent"), (" creates one.", "plain")],
        *note(_WHO_NEEDS_ONE),
        BLANK,
    ]


class NewKey(Dialog[None]):
    """Shows a new key once. Enter does not close it, as that may be left over from before."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "copy", show=False)]
    HINTS = (("y", "copy"), ("esc", "close"))

    def __init__(self, name: str, secret: str) -> None:
        self._secret = secret
        once = "Copy it now. Only its hash is stored, so it cannot be shown again."
        super().__init__(f"The key {name}", self._lines_with([(once, "warning")]))

    @property
    def has_work_to_lose(self) -> bool:
        return True

    async def action_copy(self) -> None:
        remark: Line = [("Copied.", "good")]
        if not await clipboard.copy(self.app, self._secret):
            remark = [
                ("Sent to your terminal's clipboard. Paste it before you close this.", "plain")
            ]
        self.show_lines(self._lines_with(remark))

    def _lines_with(self, remark: Line) -> list[Line]:
        return [[(self._secret, "literal")], BLANK, remark]


class KeysPage(Page):
    """The table of access keys, above a legend of the scopes."""

    DEFAULT_CSS = """
    KeysPage > Table { height: 1fr; }
    KeysPage > Viewer { height: auto; padding: 1 0 0 2; }
    """

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.table = Table(_COLUMNS)
        self._legend = Viewer()
        self._ring = KeyRing(source.home)
        self.key_cache = KeyCache(self._ring, source.live_core.capture.caught_up_masker())

    @property
    def status_line(self) -> Line:
        return [(plural(len(self.table.keys), "key"), "muted")]

    @property
    def actions(self) -> Collection[str]:
        if self.table.keys:
            return ("new_key", "revoke")
        return ("new_key",)

    def compose(self) -> ComposeResult:
        yield from (self.table, self._legend)

    def activate(self) -> None:
        self._show()

    async def create(self) -> None:
        async def create(form: Form) -> tuple[str, str]:
            name = _read(form, "name", self._ring.unused_name)
            scopes = [scope for scope in SCOPES if form.is_checked(scope)]
            if not scopes:
                raise UsageError("Check at least one scope.")
            return name, self.key_cache.create(name, scopes, _read(form, "expiry", read_expiry))

        fields = [
            TextField("name", "Name", help="Who or what will use the key."),
            *(CheckField(name, name, name == "models", allows) for name, allows in SCOPES.items()),
            TextField("expiry", "Expires", "never", help="In 12h or 30d, on a date, or never."),
        ]
        name, secret = await self.ask.form(Form("New access key", fields, verb="create"), create)
        self._show(name)
        await self.ask.dialog(NewKey(name, secret))

    async def revoke(self) -> None:
        name = self.table.cursor_key
        if name:
            await self.ask.confirm_or_cancel(
                f"Revoke {name}?", "Programs that use it will be refused."
            )
            try:
                self._ring.revoke(name)
            finally:
                self._show()
            self.show_status(f"Revoked the key {name}.", "good")

    def _show(self, cursor: str | None = None) -> None:
        try:
            keys = self._ring.all()
            empty_text = _no_keys(self.key_of("new_key"))
        except UsageError as error:
            keys = []
            empty_text = [[(str(error), "bad")], BLANK]
        self.table.show([key.name for key in keys], lambda row: _cells(keys[row]), cursor)
        self.table.display = bool(keys)
        self._legend.can_focus = not keys
        legend: list[Line] = [[("Scopes", "heading")], *_SCOPE_LINES]
        if keys:
            self._legend.show(legend)
            self.give_focus(self.table)
        else:
            self._legend.show([*empty_text, *legend])
            self.give_focus(self._legend)
        self.post_message(self.Changed())


def _read(form: Form, field: str, read: Callable[[str], T]) -> T:
    try:
        return read(form.text(field).strip())
    except UsageError as error:
        raise FieldError(field, str(error)) from None


def _cells(key: AccessKey) -> list[Span]:
    expires: Span = ("never", "muted")
    if key.has_expired:
        expires = "✗ expired", "bad"
    elif key.expires_us:
        expires = f"{to_datetime(key.expires_us):%Y-%m-%d %H:%M}", "plain"
    created: Span = (f"{to_datetime(key.created_us):%Y-%m-%d %H:%M}", "muted")
    return [(key.name, "strong"), (" ".join(key.scopes), "literal"), created, expires]

"""The draft's fields in a list, and the chosen one in an editor."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.message import Message
from textual.widgets import TextArea

from mellow.base.errors import UsageError
from mellow.base.text import Span, one_line
from mellow.base.units import format_size
from mellow.capture.providers import Provider
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.fields.body import json_problem
from mellow.replay.pingmate.fields.field import Field
from mellow.replay.pingmate.fields.listing import fields_of, likeliest_edit
from mellow.tui.keygate import KeyGate
from mellow.tui.pane import DashboardSource, Pane
from mellow.tui.prompts import MAX_INLINE_LENGTH
from mellow.views.lines import json_or_text, paragraph
from mellow_widgets.bar import Bar
from mellow_widgets.editor import Editor
from mellow_widgets.table import Column, Table
from mellow_widgets.viewer import Viewer

_UNDO_STEPS = 50


class RequestEditor(Pane):
    """Edits a draft one field at a time, with undo."""

    DEFAULT_CSS: ClassVar[str] = """
    RequestEditor { layout: horizontal; }
    RequestEditor > Table { width: 3fr; height: 1fr; }
    RequestEditor > #field { width: 2fr; padding-left: 1; border-left: solid $foreground 22%; }
    RequestEditor > #field:focus-within { width: 5fr; border-left: solid $primary; }
    RequestEditor Editor, RequestEditor Viewer { height: 1fr; }
    """

    class Changed(Message):
        """The draft changed, or the text that is being typed into it."""

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.draft = Draft()
        self.providers: Sequence[Provider] = ()
        self.fields: list[Field] = []
        self.table = Table([Column("", 12), Column("")], has_header=False)
        self.editor = Editor()
        self.editor.display = False
        self._preview = Viewer()
        self._preview.can_focus = False
        self._caption = Bar()
        self._editing: Field | None = None
        self._undo_stack: list[Draft] = []
        self._original_values: set[tuple[str, ...]] = set()

    @property
    def field(self) -> Field:
        """The field that is being edited, or else the one under the cursor."""
        return self._editing or self.fields[self.table.cursor]

    @property
    def unfinished(self) -> tuple[str, str] | None:
        """The key of the field that is being edited and its text so far, if that has changed."""
        if self._editing and self.editor.value != self._editing.text:
            return self._editing.key, self.editor.value
        return None

    def compose(self) -> ComposeResult:
        yield self.table
        yield Vertical(self._caption, self._preview, self.editor, id="field")

    def load(self, draft: Draft, base: Draft) -> None:
        """Opens a draft. Fields that differ from those of `base` are marked."""
        self._close_editor()
        self._undo_stack = []
        self.draft = draft
        self.fields = fields_of(draft, self.providers)
        base_fields = self.fields if base is draft else fields_of(base, self.providers)
        self._original_values = {field.value for field in base_fields}
        self._show_rows(likeliest_edit(self.fields).key)

    def set_providers(self, providers: Sequence[Provider]) -> None:
        """Updates the choices of the provider field."""
        if providers != self.providers:
            self.providers = providers
            self.fields = fields_of(self.draft, providers)
            self._original_values |= {
                field.value for field in self.fields if field.key == "provider"
            }
            self._show_rows()

    def change(self, edit: Callable[[Draft], Draft]) -> None:
        """Applies an edit that can be undone. The cursor goes to a field that it adds."""
        changed = edit(self.draft)
        if changed != self.draft:
            self._undo_stack = [*self._undo_stack[-_UNDO_STEPS:], self.draft]
            self._set_draft(changed)

    def write(self, field: Field, text: str) -> None:
        self.change(lambda draft: field.write(draft, text))

    def undo(self) -> None:
        if not self._undo_stack:
            raise UsageError("There is nothing to undo.")
        self._set_draft(self._undo_stack.pop())

    def start_editing(self, key: str | None = None, text: str | None = None) -> None:
        """Opens the editor on the field `key` or the current one, with `text` if given."""
        if key in self.table.keys:
            self._show_rows(key)
        field = self.field
        if len(field.text) > MAX_INLINE_LENGTH:
            raise UsageError(f"This is {format_size(len(field.text))}. E opens it in your $EDITOR.")
        self._editing = field
        self.editor.enter_submits = not field.is_multiline
        self.editor.load(field.text if text is None else text)
        self.editor.display = True
        self._preview.display = False
        self._show_field()
        self.give_focus(self.editor)

    def finish_editing(self) -> None:
        """Writes the text to its field. If it is invalid, raises UsageError and stays open."""
        field = self._editing
        unfinished = self.unfinished
        if field and unfinished:
            self.write(field, unfinished[1])
        self.abandon_editing()

    def abandon_editing(self) -> None:
        if self._editing:
            if self.editor.has_focus:
                self.give_focus(self.table)
            self._close_editor()
            self._show_field()
            self.post_message(self.Changed())

    def on_table_moved(self) -> None:
        if self._editing:
            self._show_rows(self._editing.key)
            self.show_status(
                "The text of this field does not fit yet. Enter goes back to it.", "warning"
            )
        self._show_field()

    def on_text_area_changed(self, event: TextArea.Changed) -> None:
        self.post_message(self.Changed())

    def _set_draft(self, draft: Draft) -> None:
        before = [field.value for field in self.fields]
        self.draft = draft
        self.fields = fields_of(draft, self.providers)
        added = None
        if len(self.fields) > len(before) and not self._editing:
            new = (field for field in reversed(self.fields) if field.value not in before)
            added = next((field.key for field in new if field.remove), None)
        self._show_rows(added)
        self.post_message(self.Changed())

    def _close_editor(self) -> None:
        self._editing = None
        self.editor.display = False
        self._preview.display = True

    def _show_rows(self, cursor: str | None = None) -> None:
        fields = self.fields

        def cells(index: int) -> list[Span]:
            field = fields[index]
            is_message = field.message_index is not None or field.key.startswith("text")
            return [
                (field.label, "key" if is_message else "muted"),
                (one_line(field.summary or field.text), "plain"),
            ]

        self.table.marked = {
            field.key for field in fields if field.value not in self._original_values
        }
        self.table.show([field.key for field in fields], cells, cursor)
        self._show_field()

    def _show_field(self) -> None:
        field = self.field
        problem = json_problem(self.draft) if field.key == "body" else None
        help_text = " · ".join(field.choices)
        if not help_text and (field.text or self._editing):
            help_text = field.help
        if problem:
            self._caption.show([("✗ ", "bad"), (problem.partition(": ")[2], "bad")])
        else:
            self._caption.show([(f"{field.label}  ", "strong"), (help_text, "muted")])
        if not field.text:
            self._preview.show(paragraph(field.help, "muted"))
        elif field.key == "body" and len(field.text) <= MAX_INLINE_LENGTH:
            self._preview.show(json_or_text(field.text))
        else:
            self._preview.show(paragraph(field.text))

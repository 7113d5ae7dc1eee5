"""The draft as pages of fields, with the chosen field in an editor."""

from collections.abc import Callable
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.message import Message
from textual.widgets import TextArea

from mellow.base.errors import UsageError
from mellow.base.text import Line, Span, common_prefix_length, one_line
from mellow.base.units import format_size
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.fields import pages
from mellow.replay.pingmate.fields.body import json_problem
from mellow.replay.pingmate.fields.field import Field
from mellow.replay.pingmate.fields.listing import content_fields, url_field
from mellow.tui.keygate import KeyGate
from mellow.tui.pane import DashboardSource, Pane, RequestPlace
from mellow.tui.pingmate.url_bar import UrlBar
from mellow.tui.prompts import MAX_INLINE_LENGTH
from mellow.views.lines import note, paragraph
from mellow_widgets.bar import Bar, PageBar
from mellow_widgets.editor import Editor, FindBar
from mellow_widgets.table import Column, Table
from mellow_widgets.viewer import Viewer

_UNDO_STEPS = 50
_LONGEST_LABEL = 24
_SHORT_TEXT = 500
_SHORT_TEXT_LINES = 6
_EMPTY_PAGES = {
    pages.MESSAGES: "No messages. a adds one.",
    pages.TOOLS: "No tools. Add one with a, or on the Body page.",
    pages.PARAMS: "No parameters. a adds one.",
    pages.HEADERS: "No headers. a adds one.",
}


class RequestEditor(Pane):
    """Edits a draft one field at a time, with undo and redo.

    Keys type while an editor has the focus, and command otherwise.
    """

    DEFAULT_CSS: ClassVar[str] = """
    RequestEditor > Editor, RequestEditor > Editor:focus, RequestEditor > Viewer {
        height: 1fr; padding-left: 1; border-left: outer $background;
    }
    RequestEditor.-typing > Editor { border-left: outer $warning; background: $surface; }
    """

    class Changed(Message):
        """The draft changed, or the text that is being typed into it."""

    class Opened(Message):
        """Another request is in the editor."""

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.draft = Draft()
        self.page = pages.PARAMS
        self.origin: Line = ()
        """Where the draft came from, for the right of the page bar."""
        self.url_bar = UrlBar()
        """The pane lays this out."""
        self.table = Table((), has_header=False)
        self._pages: pages.Pages = {}
        self._page_bar = PageBar(fill="─")
        self._caption = Bar(fill="─")
        self._text = Editor()
        self._text.can_focus = False
        self._find_bar = FindBar(self._text)
        self._preview = Viewer()
        self._preview.can_focus = False
        self._editing: Field | None = None
        self._loaded_key = ""
        self._undo_stack: list[Draft] = []
        self._redo_stack: list[Draft] = []
        self._original_values: set[tuple[str, ...]] = set()

    @property
    def field(self) -> Field | None:
        """The field that is being edited, or else the one under the cursor."""
        fields = self._pages[self.page]
        if self._editing or not fields:
            return self._editing
        return fields[self.table.cursor]

    @property
    def is_model_call(self) -> bool:
        return pages.MESSAGES in self._pages

    @property
    def is_editing(self) -> bool:
        """Whether a field is open. One with invalid text stays open when the focus leaves."""
        return self._editing is not None

    @property
    def is_typing(self) -> bool:
        return self.screen.focused in (self._text, self.url_bar.editor, self._find_bar.input)

    @property
    def can_find_here(self) -> bool:
        return self._text.has_focus

    @property
    def unfinished(self) -> tuple[str, str] | None:
        """The key of the field that is being edited and its text so far, if that has changed."""
        if self._editing and self._editor.value != self._editing.text:
            return self._editing.key, self._editor.value
        return None

    @property
    def _editor(self) -> Editor:
        if self._editing and self._editing.key == "url":
            return self.url_bar.editor
        return self._text

    def compose(self) -> ComposeResult:
        yield from (self._page_bar, self.table, self._caption)
        yield from (self._text, self._preview, self._find_bar)

    def activate(self) -> None:
        self.give_focus(self._editor if self._editing else self.table)

    def load(self, draft: Draft, base: Draft) -> None:
        """Opens a draft on its likeliest field. Fields that differ from `base` are marked."""
        self.abandon_editing()
        self._undo_stack = []
        self._redo_stack = []
        self._loaded_key = ""
        self.draft = draft
        self._pages = pages.pages_of(draft)
        self.mark_changes_from(base)
        opening = pages.opening_field(self._pages)
        self.page = next(iter(self._pages))
        self._show_rows(opening.key if opening else None)

    def mark_changes_from(self, base: Draft) -> None:
        base_pages = self._pages if base is self.draft else pages.pages_of(base)
        self._original_values = {field.value for page in base_pages.values() for field in page}
        self.table.marked = self._changed_keys(self._pages.get(self.page, []))
        self.table.refresh()

    def change(self, edit: Callable[[Draft], Draft]) -> None:
        """Applies an edit that can be undone."""
        changed = edit(self.draft)
        if changed != self.draft:
            self._undo_stack = [*self._undo_stack[-_UNDO_STEPS:], self.draft]
            self._redo_stack = []
            self._set_draft(changed)

    def write(self, field: Field, text: str) -> None:
        self.change(lambda draft: field.write(draft, text))

    def undo(self) -> None:
        if not self._undo_stack:
            raise UsageError("There is nothing to undo.")
        self._redo_stack.append(self.draft)
        self._set_draft(self._undo_stack.pop())

    def redo(self) -> None:
        if not self._redo_stack:
            raise UsageError("There is nothing to redo.")
        self._undo_stack.append(self.draft)
        self._set_draft(self._redo_stack.pop())

    def start_likeliest_edit(self) -> None:
        opening = pages.opening_field(self._pages)
        if opening is None:
            self.start_editing("url")
        elif len(opening.text) <= MAX_INLINE_LENGTH:
            self.start_editing(opening.key)

    def start_editing(self, key: str | None = None, text: str | None = None) -> None:
        """Starts typing in the field `key` or the current one, with `text` if given."""
        self.finish_editing()
        if key == "url":
            field: Field | None = url_field(self.draft)
            self.url_bar.editor.load(self.draft.url)
        else:
            self._show_rows(key)
            if key and self.table.cursor_key != key:
                # A kept draft may have text for a field that no page lists, such as all the tools.
                self._pages[pages.PARAMS] += [f for f in content_fields(self.draft) if f.key == key]
                self._show_rows(key)
            field = self.field
        if field is None:
            return
        if len(field.text) > MAX_INLINE_LENGTH:
            size = format_size(len(field.text))
            editor_key = self.key_of("external_editor")
            raise UsageError(f"This is {size}. {editor_key} opens it in your $EDITOR.")
        self._editing = field
        editor = self._editor
        editor.enter_submits = not field.is_multiline
        if text is not None:
            editor.load(text)
        elif field.key.startswith(("query", "parameter", "timeout")) and not field.is_multiline:
            editor.select_all()  # Such a value is replaced more often than it is extended.
        self._show_field()
        self.give_focus(editor)
        self.show_mode()

    def go_to(self, place: RequestPlace) -> bool:
        """Starts typing at a place in the request. Returns whether there is such a place."""
        field = pages.field_at(self.draft, self._pages, place.message, place.path, place.passage)
        if field is None:
            return False
        self.start_editing(field.key)
        start = field.text.find(place.passage)
        if place.passage and start >= 0:
            self._text.select_range(start, start + len(place.passage))
        return True

    def find_here(self) -> None:
        self._find_bar.open()

    def find(self, text: str) -> bool:
        """Opens the search on the first field that has the text. Returns whether one has."""
        fields = list(pages.own_fields(self.draft, self._pages))
        start = fields.index(self.field) if self.field in fields else 0
        for field in [*fields[start:], *fields[:start]]:
            if text.lower() in field.text.lower() and not field.choices:
                self.start_editing(field.key)
                self._text.move_cursor((0, 0))
                self._find_bar.open(text)
                return True
        return False

    def commit(self) -> None:
        """Writes the typed text to its field, and goes on editing. Raises UsageError if invalid."""
        unfinished = self.unfinished
        if self._editing and unfinished:
            self.write(self._editing, unfinished[1])

    def finish_editing(self) -> None:
        """Writes the text to its field. If it is invalid, raises UsageError and stays open."""
        self.commit()
        self.abandon_editing()

    def abandon_editing(self) -> None:
        if self._editing:
            was_changed = self.unfinished is not None
            if self.is_typing:
                self.give_focus(self.table)
            self._editing = None
            self._find_bar.display = False
            self._show_rows()
            if was_changed:
                self.post_message(self.Changed())

    def turn_page(self, step: int) -> None:
        names = list(self._pages)
        self._show_page(names[(names.index(self.page) + step) % len(names)])

    def show_mode(self) -> None:
        """Redraws what says whether keys type, and which part has the focus."""
        is_typing = self.is_typing
        self.set_class(is_typing and self._editor is self._text, "-typing")
        right: Line = [(" ", "plain"), *self.origin, (" ", "plain")]
        if is_typing:
            right = [(" EDITING ", "selected")]
        self._show_caption()
        labels = {page: self._page_label(page) for page in self._pages}
        self._page_bar.lead = [("━", "accent") if self.has_focus_within else ("─", "faint")]
        self._page_bar.show_pages(list(labels.values()), labels[self.page], right)

    def on_page_bar_chosen(self, event: PageBar.Chosen) -> None:
        event.stop()

        async def show() -> None:
            self._show_page(event.page.partition(" ")[0])
            self.activate()

        self.start_action(show)

    def on_table_moved(self, event: Table.Moved) -> None:
        event.stop()
        if self._editing:
            self.show_status(
                "The text of this field is not valid yet. Enter returns to it.", "warning"
            )
        self._show_rows()

    def on_mouse_down(self, event: events.MouseDown) -> None:
        field = self.field
        if event.widget is self._text and field and not field.choices and not self.is_typing:
            selection = self._text.selection
            if self._editing:
                self.activate()
            else:
                self.start_editing()
                self._text.selection = selection

    def on_text_area_changed(self, event: TextArea.Changed) -> None:
        event.stop()
        self.post_message(self.Changed())

    def on_resize(self) -> None:
        if self._pages:
            self._show_rows()

    def _show_page(self, page: str) -> None:
        self.finish_editing()
        fields = self._pages[page]
        opening = pages.opening_field({page: fields})
        self.page = page
        self.table.cursor = 0
        self._show_rows(opening.key if opening else None)

    def _page_label(self, page: str) -> str:
        fields = self._pages[page]
        if page == pages.TOOLS:
            count = sum(1 for field in fields if field.label.endswith("{}"))
        else:
            count = sum(1 for field in fields if field.text or page == pages.MESSAGES)
        if not count or page in (pages.BODY, pages.OPTIONS):
            return page
        return f"{page} {count}"

    def _set_draft(self, draft: Draft) -> None:
        before = [field.value for field in pages.own_fields(self.draft, self._pages)]
        self.draft = draft
        self._pages = pages.pages_of(draft)
        if self._editing:
            self._follow_edited_field(self._editing)
        # The cursor goes to what changed, so that an undo or an addition can be seen.
        changed = [f.key for f in pages.own_fields(draft, self._pages) if f.value not in before]
        here = [field.key for field in self._pages.get(self.page, []) if field.key in changed]
        cursor = None
        if changed and self.table.cursor_key not in here:
            cursor = (here or changed)[0]
        self._show_rows(cursor)
        self.post_message(self.Changed())

    def _follow_edited_field(self, old: Field) -> None:
        """Goes on editing the same field of the new draft, if that has one."""
        fields = [url_field(self.draft), *(f for page in self._pages.values() for f in page)]
        new = next((field for field in fields if field.key == old.key), None)
        if new is None:
            self.abandon_editing()
            return
        self._editing = new
        if self._editor.value != new.text:
            cursor = self._editor.cursor_location
            self._editor.load(new.text)
            self._editor.move_cursor(cursor)

    def _changed_keys(self, fields: list[Field]) -> set[str]:
        return {field.key for field in fields if field.value not in self._original_values}

    def _show_rows(self, cursor: str | None = None) -> None:
        """Redraws the list. With a field's key, it turns to that field's page."""
        if self._editing:
            cursor = self._editing.key
        keys = {field.key: page for page, fields in self._pages.items() for field in fields}
        if cursor in keys:
            self.page = keys[cursor]
        else:
            cursor = None
        if self.page not in self._pages:
            self.page = next(iter(self._pages))
        fields = self._pages[self.page]
        has_sizes = any(len(field.text) > _SHORT_TEXT for field in fields)

        def cells(index: int) -> list[Span]:
            field = fields[index]
            size = format_size(len(field.text)) if len(field.text) > _SHORT_TEXT else ""
            text = one_line((field.summary or field.text)[:_SHORT_TEXT], _SHORT_TEXT)
            row: list[Span] = [(field.label, "key"), (text, "plain")]
            if has_sizes:
                row.append((size, "muted"))
            return row

        width = min(max((len(field.label) for field in fields), default=0), _LONGEST_LABEL)
        columns = [Column("", width + 1), Column("")]
        if has_sizes:
            columns.append(Column("", 7, is_numeric=True))
        self.table.columns = columns
        self.table.marked = self._changed_keys(fields)
        # Texts need most of the room for their editor. Short values need it for their list.
        most_rows = max(3, self.size.height // 4)
        if self.page in (pages.PARAMS, pages.HEADERS, pages.OPTIONS):
            most_rows = max(3, self.size.height - 5)
        self.table.styles.height = min(len(fields), most_rows)
        self.table.show([field.key for field in fields], cells, cursor)
        self._show_field()

    def _show_field(self) -> None:
        fields = self._pages[self.page]
        field = fields[self.table.cursor] if fields else None
        is_editing = self._editing is not None and self._editor is self._text
        self.url_bar.set_typing(self._editor is self.url_bar.editor)
        self._text.can_focus = is_editing
        self._text.match_cursor_bracket = is_editing
        self._caption.display = field is not None
        has_text = field is not None and not field.choices and len(field.text) <= MAX_INLINE_LENGTH
        self._text.display = has_text
        self._preview.display = not has_text
        if field is None:
            # While the URL is typed, the keys that these notes name would type too.
            self._preview.show(note("" if self._editing else _EMPTY_PAGES.get(self.page, "")))
        else:
            if field.choices:
                self._preview.show(note(f"Enter changes it: {', '.join(field.choices)}."))
            elif not has_text:
                self._preview.show(paragraph(field.text))
            elif not is_editing:
                self._load_text(field)
        self.show_mode()

    def _show_caption(self) -> None:
        fields = self._pages[self.page]
        if not fields:
            return
        field = fields[self.table.cursor]
        about: Span = (field.help, "muted")
        problem = json_problem(self.draft) if field.key == "body" else None
        if problem:
            about = (f"✗ {problem}", "bad")
        elif len(field.text) > MAX_INLINE_LENGTH:
            key = self.key_of("external_editor")
            about = (f"Too long to edit here. {key} opens it in $EDITOR.", "warning")
        right: Line = [(" ", "plain"), about, (" ", "plain")] if about[0] else ()
        if self.is_typing and not right:
            right = [(" ", "plain"), *self.origin, (" ", "plain")]
        self._caption.show([("─ ", "faint"), (f"{field.label} ", "strong")], right)

    def _load_text(self, field: Field) -> None:
        """Shows a field's text. Returning to a field that is still shown keeps its cursor."""
        text = field.text
        if field.key == self._loaded_key and self._text.value == text:
            self._text.move_cursor(self._text.cursor_location)
            return
        earlier = self._text.value if field.key == self._loaded_key else None
        self._loaded_key = field.key
        self._text.is_json = text.startswith(("{", "[")) and field.key[:4] != "text"
        self._text.placeholder = field.summary
        self._text.load(text)
        if len(text) > _SHORT_TEXT or text.count("\n") > _SHORT_TEXT_LINES or self._text.is_json:
            self._text.move_cursor((0, 0))
        self._text.scroll_home(animate=False, immediate=True)
        if earlier and len(text) > _SHORT_TEXT:  # Another version of it: show where it differs.
            at = common_prefix_length(earlier, text)
            self._text.select_range(at, at)

"""Every action of the dashboard. Key bindings, hints, the palette and help all come from here."""

from typing import NamedTuple

from textual.binding import Binding, BindingType

from mellow.tui import tabs

EVERYWHERE = "Everywhere"
"""The scope of the actions that work in every tab."""
LIVE_LOG = "Live log"
READER = "Reader"
"""The scope of the tree in which a record is read, inside whichever tab."""


class Action(NamedTuple):
    """Something that the user can do, with its default keys."""

    name: str
    """The Textual action: its method's name without `action_`, and any arguments."""
    keys: str
    """Separated by spaces."""
    title: str
    hint: str = ""
    """Its label in the line of key hints. Empty for an action that is not shown there."""
    group: str = ""
    """Its heading in the help."""

    @property
    def key_names(self) -> list[str]:
        """The keys as the screen shows them."""
        return [_KEY_NAMES.get(key, key) for key in self.keys.split()]


_KEY_NAMES = {"escape": "esc", "left": "←", "right": "→", "up": "↑", "down": "↓", "comma": ","}

_COPY = (
    Action("copy", "y", "Copy as curl, Python, .http or text", "copy"),
    Action("copy_to_file", "Y", "Save as curl, Python, .http or text to a file"),
)
_PAGES = (
    Action("turn_page(1)", "right l", "Next page", "next page"),
    Action("turn_page(-1)", "left h", "Previous page"),
)


def _grouped(*rows: str | Action) -> tuple[Action, ...]:
    """A scope's actions. A string among them names the group of those that follow it."""
    actions = []
    group = ""
    for row in rows:
        if isinstance(row, str):
            group = row
        else:
            actions.append(row._replace(group=group))
    return tuple(actions)


CATALOGUE: dict[str, tuple[Action, ...]] = {
    tabs.INSIGHTS.name: _grouped(
        "Work with a record",
        Action("open", "enter", "Open the record", "open"),
        Action("close", "escape", "Close the record", "back"),
        Action("clear_filter", "escape", "Clear the filter", "clear"),
        Action("filter", "/", "Filter the table", "filter"),
        Action("edit", "e", "Edit the request in PingMate", "edit"),
        Action("why", "w", "Diagnose: why the record's trace went wrong", "diagnose"),
        Action("trace", "t", "Show the record's trace", "trace"),
        Action("replay", "r", "Replay the request", "replay"),
        Action("diff", "d", "Compare: two marked rows, a replay, or the turn before", "diff"),
        *_COPY,
        "Read a record",
        *_PAGES,
        Action("unfold", "u", "Unfold or fold the whole page, or a diff's ids"),
        Action("step(False)", "]", "Next record of the same workflow", "next step"),
        Action("step(True)", "[", "Previous record of the same workflow"),
        "Filter and sort",
        Action("errors_only", "!", "Show only errors, or everything again", "errors"),
        Action("filter_by('since')", "T", "Filter by time range"),
        Action("filter_by('source')", "S", "Filter by source"),
        Action("filter_by('kind')", "K", "Filter by kind"),
        Action("filter_by_cell", "=", "Filter by a cell of this row"),
        Action("saved_filters", "F", "Saved and recent filters"),
        Action("sort", "o", "Sort the table", "sort"),
        Action("follow", "f", "Follow new rows, or stop following"),
        Action("jump_to_time", "@", "Jump to a time"),
        "Mark, export and verify",
        Action("mark", "space m", "Mark or unmark the row", "mark"),
        Action("unmark_all", "M", "Unmark all rows"),
        Action("export", "x", "Export the marked rows, or all that the filter shows", "export"),
        Action("verify", "v", "Verify the log's chain", "verify"),
        Action("import_file", "I", "Import a HAR file or an export"),
    ),
    tabs.TRACES.name: _grouped(
        "Work with a trace",
        Action("open", "enter", "Open the trace, or the step", "open"),
        Action("cancel", "escape", "Cancel the fork or the bisection that is running", "cancel"),
        Action("back", "escape", "Back to the trace, or to the list", "back"),
        Action("clear_filter", "escape", "Clear the filter", "clear"),
        Action("why", "w", "Diagnose: why this trace went wrong", "diagnose"),
        Action("opinion", "J", "Ask a model what went wrong, and try its change"),
        Action("fork", "f", "Fork: change something at this step, and continue", "fork"),
        Action("filter", "/", "Filter the traces, or look one up by its id", "filter"),
        Action("bisect", "X", "Bisect: rerun a failed run to find where it was lost", "bisect"),
        Action("evaluate", "E", "Eval: rerun the listed runs, or this one's tag", "eval"),
        Action("context", "c", "Show how the context grew, and what filled it", "context"),
        Action("show_call", "t", "From the context, go to the call in the tree", "go to"),
        Action("label", "m", "Mark the run as passed or failed, and tag it", "mark"),
        Action("diff", "d", "Compare with the trace it was forked from, or another", "diff"),
        Action("edit(False)", "e", "Edit the step's request in PingMate", "edit"),
        Action("edit(True)", "r", "Replay the step's request", "replay"),
        Action("reveal", "i", "Show the step's record in Insights", "record"),
        Action("report", "R", "Write a report that another developer can reproduce"),
        "Move and search",
        Action("next_trouble", "!", "Next step that failed or has a warning", "next failure"),
        Action("fold(None)", "space", "Fold or unfold the step", "fold"),
        Action("fold(True)", "left h", "Fold the step, or go to its parent"),
        Action("fold(False)", "right l", "Unfold the step"),
        Action("fold_all", "u", "Fold or unfold all steps"),
        *_PAGES,
        "Filter and sort",
        Action("errors_only", "!", "Show only traces with a failure, or all again", "failures"),
        Action("sort", "o", "Sort the traces", "sort"),
        Action("filter_by('since')", "T", "Filter by time range"),
        Action("filter_by('source')", "S", "Filter by source"),
        Action("saved_filters", "F", "Saved and recent filters"),
        "Rate a tool call",
        Action("mark('right')", "+", "Mark the tool call as the right choice"),
        Action("mark('wrong')", "-", "Mark the tool call as the wrong choice"),
        Action("mark('unmarked')", "=", "Take the mark off the tool call"),
    ),
    tabs.PINGMATE.name: _grouped(
        "Edit and send",
        Action("edit", "enter e", "Edit the field", "edit"),
        Action("open", "enter", "Open the request that is selected in the list", "open"),
        Action("restore", "enter", "Restore the version that is selected in the list", "restore"),
        Action("compare", "d space", "Compare other versions with the selected one", "compare"),
        Action("finish_field", "escape", "Stop typing", "done"),
        Action("cancel", "escape", "Cancel the send", "cancel"),
        Action("back", "escape", "Back to the request", "back"),
        Action("send", "r ctrl+r", "Send the request", "send"),
        Action("go_on", "f", "Continue the original run with this result", "continue"),
        Action("version_list", "v", "Go to the request's versions, in the list", "versions"),
        Action("request_list", "v", "Go to the list of requests", "requests"),
        Action("new", "n", "New request", "new"),
        Action(
            "several_models", "M ctrl+g", "Send to several models, side by side", "several models"
        ),
        Action("find", "/ ctrl+f", "Find text in the field, the request or its result", "find"),
        Action("model", "m ctrl+o", "Choose the provider and model", "model"),
        *_PAGES,
        Action("url", "o ctrl+l", "Edit the URL", "URL"),
        Action("method", "t ctrl+t", "Choose the method", "method"),
        Action("add", "a", "Add a message, tool, parameter, header or form field", "add"),
        Action("drop", "x", "Drop the message, tool, parameter, header or form field", "drop"),
        Action("external_editor", "E", "Edit the field in $EDITOR"),
        Action("undo", "U ctrl+z", "Undo the last change"),
        Action("redo", "Z ctrl+y", "Redo the change that was undone"),
        Action("environment", "V", "Choose the environment, or change a typed {{variable}}"),
        "Versions",
        Action("step_version(-1)", "[", "Restore the version before this one"),
        Action("step_version(1)", "]", "Restore the version after this one"),
        Action("revert", "X", "Discard the draft and start again from the original"),
        "Requests",
        Action("pick", "p", "Search requests: this run, drafts, saved and history", "search"),
        Action("paste_curl", "c", "Paste a curl command", "curl"),
        Action("open_file", "I", "Import a Postman collection, or open a .http file"),
        Action("save", "s ctrl+s", "Save as a .http file", "save"),
        *_COPY,
        "Results",
        Action("repeat", "R", "Send N times and compare the answers", "repeat"),
        Action("watch", "W", "Watch the request on an interval, or stop watching", "watch"),
        Action("unfold", "u", "Unfold or fold ids and dates on the Changes page"),
        Action("reveal", "i", "Show the result's record in Insights"),
    ),
    tabs.SANDBOX.name: _grouped(
        "Chat",
        Action("write", "enter", "Write a message. In the box, ↑ recalls earlier ones", "write"),
        Action("cancel", "escape", "Cancel the answer", "cancel"),
        Action("leave_box", "escape", "Leave the message box", "leave"),
        Action("retry", "r ctrl+r", "Retry: ask for another answer to the message", "retry"),
        Action("rewrite", "c ctrl+g", "Change the message, and send it again", "change"),
        Action("copy", "y", "Copy the answer or the message", "copy"),
        Action("copy_to_file", "Y", "Save the answer to a file"),
        "Inspect a step",
        Action("trace", "t", "Show the message's trace", "trace"),
        Action("edit", "e", "Edit the message's request in PingMate", "request"),
        Action("reveal", "i", "Show the message's record in Insights", "record"),
        "Models and agents",
        Action("choose", "m ctrl+o", "Choose an agent or a model", "model"),
        Action("instruct", "s ctrl+s", "Set the system prompt and the temperature", "system"),
        Action("new_agent", "a ctrl+n", "Create an agent", "new agent"),
        Action("open_agent", "v", "View or edit the agent's file", "agent file"),
        Action("agent_in_editor", "E", "Edit the agent's file in $EDITOR"),
        "Conversations",
        Action("new_thread", "n", "Start a new conversation", "new"),
        Action("resume", "o ctrl+t", "Resume an earlier conversation", "resume"),
    ),
    tabs.SCORES.name: _grouped(
        Action("open", "enter", "Show the row's calls in Insights", "calls"),
        Action("filter", "/", "Score only what a filter matches", "filter"),
        Action("clear_filter", "escape", "Clear the filter", "clear"),
        *_PAGES,
        Action("sort", "o", "Sort the scores", "sort"),
        Action("judge", "J", "Have a model judge the choice of tools", "judge"),
    ),
    tabs.SERVER.name: _grouped(
        Action("open", "enter e", "Open the route in PingMate", "open"),
        Action("check", "r", "Run the checks again", "check"),
        Action("probe", "P", "Probe a model: a small request, streaming, then tools", "probe"),
        Action("copy", "y", "Copy the checks, redacted", "copy"),
        Action("new_key", "n", "Create an access key", "new"),
        Action("revoke", "x", "Revoke the key", "revoke"),
        *_PAGES,
    ),
    tabs.EVALS.name: _grouped(
        "Read the grid",
        Action("open", "enter", "Compare the selected run with the baseline's", "diff"),
        Action("back", "escape", "Back to the grid", "back"),
        Action("cancel", "escape", "Stop the eval, and keep what has finished", "stop"),
        Action("evaluate", "E", "Eval: rerun the baseline's runs with a change", "new eval"),
        Action("move(1)", "right l", "Next variant", "variant"),
        Action("move(-1)", "left h", "Previous variant"),
        Action("trace", "t", "Show the selected run's trace", "trace"),
        Action("label", "m", "Mark the selected run as passed or failed", "mark"),
        Action("bisect", "X", "Bisect the selected run", "bisect"),
        Action("baseline", "v", "Choose the baseline among all tags", "baseline"),
        Action("judge", "J", "Judge all the grid's runs by requirements", "judge"),
        Action("fold_all", "u", "Unfold or fold the diff"),
    ),
    READER: _grouped(
        "Read a page",
        Action("stop_search", "escape", "Stop searching", "cancel"),
        Action("fold", "space enter", "Fold or unfold the message or value", "fold"),
        Action("search", "/", "Search the record, folded text too", "search"),
        Action("next_match(1)", "n", "Next match", "next"),
        Action("next_match(-1)", "N", "Previous match"),
        Action("copy(False)", "y", "Copy the value, its path, or the whole request", "copy"),
        Action("copy(True)", "Y", "Save the value, an image or the whole request to a file"),
        Action("fold_all", "u", "Unfold or fold everything"),
        Action("jump(1)", "}", "Next message or value"),
        Action("jump(-1)", "{", "Previous message or value"),
    ),
    LIVE_LOG: _grouped(
        Action("reveal", "enter", "Show the line's record in Insights", "record"),
        Action("back", "escape", "Clear the search, or go back to the tab", "back"),
        Action("search", "/", "Search the live log", "search"),
        Action("pause", "space", "Pause the live log, or resume it", "pause"),
        Action("categories", "c", "Choose the live log's categories", "categories"),
        Action("toggle_plugins", "p", "Show or hide the debug plugins' lines", "plugin lines"),
        Action("toggle_detail", "d", "Show or hide the plugins' DEBUG lines too", "debug"),
    ),
    EVERYWHERE: _grouped(
        "Tabs and panes",
        *(Action(f"show('{tab.name}')", tab.key, tab.action_title) for tab in tabs.TABS),
        Action("zoom", "z", "Zoom the focused pane, or zoom out", "zoom"),
        Action("visit_log", "0", "Go to the live log, or back"),
        Action("toggle_log", "L", "Show or hide the live log"),
        "Breakpoints",
        Action("breakpoints(False)", "B", "Pause requests that match: breakpoints", "breakpoint"),
        Action("breakpoints(True)", "b f4", "Open a held request or response"),
        "Mellow",
        Action("connect", "C", "Connect a model: add a provider by its address"),
        Action("settings", "comma", "Settings: providers, retention, theme", "settings"),
        Action("start_server", "A", "Start the server again, if it has stopped"),
        Action("demo", "D", "Play the demo, or its next story", "next"),
        Action("palette", ": ctrl+p", "Find any action by name", "actions"),
        Action("help", "? f1", "Help", "help"),
        Action("quit", "q ctrl+q", "Quit", "quit"),
    ),
}
"""The actions of each scope: a tab, the live log, or everywhere.

The footer shows hints in this order for as long as they fit, so the most used come first.
"""

MOVING = (
    ("↑ ↓  k j", "Move, or scroll"),
    ("pgup pgdn", "A page at a time"),
    ("home end  g G", "First and last"),
    ("tab", "Next pane"),
    ("ctrl+c", "Copy the selection, or cancel. Twice in a row quits"),
)


def short_key(key: str) -> str:
    """A key as a hint shows it, such as `^r` for `ctrl+r`."""
    return key.replace("ctrl+", "^")


def binding_id(scope: str, key: str) -> str:
    """The id by which the user's keymap moves a binding."""
    return f"{scope}.{key}"


def bindings(scope: str) -> list[BindingType]:
    """The Textual bindings for a scope's actions, one for each key."""
    return [
        Binding(
            key,
            action.name,
            description=action.hint,
            show=bool(action.hint),
            key_display=name,
            priority=key == "ctrl+q",
            id=binding_id(scope, key),
        )
        for action in CATALOGUE[scope]
        for key, name in zip(action.keys.split(), action.key_names, strict=True)
    ]

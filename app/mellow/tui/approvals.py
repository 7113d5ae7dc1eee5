"""Asks the user to approve a tool call, for the Sandbox, a fork or another process.

The dialog can open while the user is typing, so a key that was meant for something else must never
answer it.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from textual import events
from textual.app import App, ComposeResult
from textual.timer import Timer
from textual.worker import WorkerCancelled

from mellow.base import jsontext
from mellow.base.text import Line
from mellow.runtime.approval import Answer, Question
from mellow.runtime.events import Decision
from mellow.tui.keygate import KeyGate
from mellow.tui.pane import ShowStatus
from mellow.tui.prompts import Ask, PromptCancelled
from mellow.views.lines import BLANK, note, paragraph
from mellow_widgets.bar import Bar, key_hints
from mellow_widgets.dialogs import Dialog
from mellow_widgets.json_nodes import json_tree
from mellow_widgets.nodes import Node
from mellow_widgets.tree_viewer import TreeViewer

QUIET_SECONDS = 0.4
_IGNORED = "That looked like typing, so it was ignored. Press one key, without Enter."

_Choice = Decision | Literal["edit"]
_KEYS: dict[str, tuple[_Choice, str]] = {
    "y": ("once", "once"),
    "r": ("run", "this run"),
    "a": ("always", "always"),
    "e": ("edit", "edit"),
    "n": ("deny", "deny"),
}


class ApprovalDialog(Dialog[_Choice]):
    """The approval question. A key counts only with a pause in typing before it and after it."""

    def __init__(self, question: Question, escape: str, gate: KeyGate) -> None:
        super().__init__(f"May {question.agent} run {question.tool}?")
        action: Line = [(question.action, "literal")]
        arguments = json_tree(question.arguments) or Node(text=question.arguments)
        self._viewer = TreeViewer(Node(lines=[action, BLANK], children=[arguments]))
        # Nothing that is being approved may be hidden in a fold.
        self._viewer.unfold_all()
        self._hints = key_hints(*((key, hint) for key, (_, hint) in _KEYS.items()), ("esc", escape))
        self._gate = gate
        self._is_armed = False
        self._was_typed_over = False
        self._remark = Bar()
        self._quiet_timer: Timer | None = None

    @property
    def has_work_to_lose(self) -> bool:
        return True

    def compose_body(self) -> ComposeResult:
        yield self._viewer
        yield self._remark

    def on_mount(self) -> None:
        self._wait_for_quiet(None)

    def on_key(self, event: events.Key) -> None:
        if not event.is_printable and event.key not in ("enter", "backspace"):
            return
        if event.key == "space" and self._is_armed:
            self._viewer.action_fold()
        choice = None
        if self._is_armed and event.key in _KEYS:
            choice, _ = _KEYS[event.key]
        self._was_typed_over = choice is None
        self._wait_for_quiet(choice)

    def _wait_for_quiet(self, choice: _Choice | None) -> None:
        """Restarts the timer. If no key comes before it fires, `choice` is the answer."""

        def arm() -> None:
            if not self._gate.is_idle:  # The machine is slow, and the user has not paused.
                self._wait_for_quiet(choice)
                return
            self._is_armed = True
            hints.show(self._hints)
            if choice:
                self.action_answer(choice)

        hints = self.query_one(".hints", Bar)
        hints.show([("…", "muted")])
        self._remark.show([(_IGNORED, "warning")] if self._was_typed_over else ())
        self._is_armed = False
        if self._quiet_timer:
            self._quiet_timer.stop()
        self._quiet_timer = self.set_timer(QUIET_SECONDS, arm)


class Approvals:
    """The dashboard's `Approver`: it asks about one tool call at a time."""

    def __init__(
        self, app: App[Any], gate: KeyGate, cancel_run: Callable[[], None] | None = None
    ) -> None:
        """Esc calls `cancel_run` if there is one, and otherwise denies the call."""
        self._app = app
        self._ask = Ask(app)
        self._gate = gate
        self._cancel_run = cancel_run
        self._one_at_a_time = asyncio.Lock()
        self._last_edit = ""

    async def __call__(self, question: Question) -> Answer | None:
        async with self._one_at_a_time:
            await self._gate.pause_in_typing()
            # As a worker, since a question from the bridge arrives outside the app's context.
            worker = self._app.run_worker(self._answer(question), group="approvals")
            try:
                return await worker.wait()
            except WorkerCancelled:
                return None
            finally:
                if not worker.is_finished:
                    worker.cancel()
                    withdrawn = f"The question about {question.tool} was withdrawn."
                    self._app.post_message(ShowStatus(withdrawn, "warning"))

    async def _answer(self, question: Question) -> Answer:
        with self._gate.holding():
            choice: _Choice | None = "edit" if question.problem else None
            while True:
                with suppress(PromptCancelled):
                    return await self._act_on(
                        choice or await self._ask_for_choice(question), question
                    )
                choice = None

    async def _ask_for_choice(self, question: Question) -> _Choice:
        escape = "cancel the run" if self._cancel_run else "deny"
        try:
            return await self._ask.dialog(ApprovalDialog(question, escape, self._gate))
        except PromptCancelled:
            if self._cancel_run:
                self._cancel_run()
            return "deny"

    async def _act_on(self, choice: _Choice, question: Question) -> Answer:
        if choice == "edit":
            return Answer("once", await self._edit_arguments(question))
        if choice == "always":
            warning = f"This is written into {question.agent}'s file. It will never ask again."
            await self._ask.confirm_or_cancel(f"Always allow {question.tool}?", warning)
        return Answer(choice)

    async def _edit_arguments(self, question: Question) -> str:
        """Has the user edit the call's arguments until they are a JSON object."""
        problem = question.problem
        text = self._last_edit if problem else _indented(question.arguments)
        while True:
            if problem:
                advice = paragraph(problem, "bad")
            else:
                advice = note("Enter runs the call with these.")
            text = await self._ask.long_text("Arguments", advice, text)
            self._last_edit = text
            if isinstance(jsontext.parse(text), dict):
                return text
            problem = "This is not a JSON object."


def _indented(arguments: str) -> str:
    parsed = jsontext.parse(arguments)
    if isinstance(parsed, dict):
        return jsontext.dumps(parsed, indent=2)
    return arguments

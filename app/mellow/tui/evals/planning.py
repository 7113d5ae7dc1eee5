"""Asks which runs an eval reruns and what it changes, and whether to start it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from mellow.analysis.evals import runs_named
from mellow.base.errors import UsageError
from mellow.base.labels import checked_tags
from mellow.base.text import Line, one_line
from mellow.replay.evals import MAX_REPEAT, Eval, EvalOptions
from mellow.replay.fork import Changeable, Changes
from mellow.replay.rerun import RemovePassages, RemoveTool, Rerunner
from mellow.tui.evals.checks import Checks, whole_number
from mellow.tui.pane import Pane
from mellow.tui.progress import with_progress
from mellow.tui.prompts import PromptCancelled
from mellow.tui.traces.forking import ask_for_change
from mellow.views.evals import plan_lines
from mellow_widgets.dialogs import Choice, Option
from mellow_widgets.form import FieldError, Form, TextField

_ADDITION = "Add to the instructions"
_FOR_ALL_RUNS = ("instructions", "model", "parameters")
_RUNS_TRIED = 20
_ANSWERS = {"y": "start", "c": "change more", "r": "runs and checks"}


class Planner:
    """The dialogs before an eval. It keeps what was typed, for the next eval to start from."""

    def __init__(self, pane: Pane) -> None:
        self._pane = pane
        self._typed: dict[str, str] = {}
        """The last text for each part, by its label."""

    async def plan(self, rerunner: Rerunner, options: EvalOptions) -> Eval:
        """Returns an eval that the user has agreed to start. Raises PromptCancelled."""
        options, parts = await self._ask_for_runs(rerunner, options)
        if options.has_change:
            planned = await self._prepare(rerunner, options)
        else:
            planned = await self._ask_for_change(rerunner, options, parts)
        while True:
            question = Choice("Start the eval?", list(_summary(planned)), _ANSWERS, "cancel")
            answer = await self._pane.ask.dialog(question)
            if answer == "start":
                return planned
            with suppress(PromptCancelled):
                if answer == "change more":
                    planned = await self._ask_for_change(rerunner, planned.options, parts)
                else:
                    options, parts = await self._ask_for_runs(rerunner, planned.options)
                    planned = await self._prepare(rerunner, options)

    async def _prepare(self, rerunner: Rerunner, options: EvalOptions) -> Eval:
        core = self._pane.source.live_core
        return await with_progress(
            self._pane.ask,
            "Checking the runs",
            lambda progress: Eval.prepare(core, rerunner, options, progress),
        )

    async def _ask_for_runs(
        self, rerunner: Rerunner, options: EvalOptions
    ) -> tuple[EvalOptions, list[Changeable]]:
        source = self._pane.source
        fields = [
            TextField(
                "runs",
                "Runs",
                options.runs,
                placeholder="such as tag:v1",
                help="A filter, as in Traces, or the ID of one run. Each is run again.",
            ),
            *Checks.recalled(source, options.runs).fields(),
            TextField(
                "repeat",
                "Repeats",
                str(options.repeat),
                help="A model's answers vary. Several reruns of each run give a rate.",
            ),
            TextField(
                "tag",
                "Tag",
                " ".join(options.tags),
                placeholder="eval-1, eval-2…",
                help="The reruns get this tag, which names their column.",
            ),
        ]

        async def read(form: Form) -> tuple[EvalOptions, list[Changeable]]:
            runs = form.text("runs").strip()
            try:
                parts = await _parts_of(rerunner, await runs_named(source.log, runs))
            except UsageError as error:
                raise FieldError("runs", self._pane.with_keys(str(error))) from None
            try:
                tags = checked_tags(form.text("tag").split())
            except UsageError as error:
                raise FieldError("tag", str(error)) from None
            checks = Checks.of(form)
            requirements = checks.requirements()
            repeat = whole_number(form, "repeat", MAX_REPEAT)
            checks.keep(source, runs)
            given = replace(options, runs=runs, requirements=requirements, repeat=repeat, tags=tags)
            return given, parts

        return await self._pane.ask.form(Form("Eval", fields, verb="next"), read)

    async def _ask_for_change(
        self, rerunner: Rerunner, options: EvalOptions, parts: list[Changeable]
    ) -> Eval:
        parts = [Changeable("instructions", _ADDITION, ""), *parts]
        parts = [part._replace(text=self._typed.get(part.label, part.text)) for part in parts]
        choices = [Option[Changeable | None](one, one.label, one_line(one.text)) for one in parts]
        choices.append(Option(None, "Nothing", "try the code as it is now"))
        chosen = await self._pane.ask.pick("Rerun them, and change", choices)
        if chosen is None:
            unchanged = replace(options, changes={}, added_instructions=None, edits=())
            return await self._prepare(rerunner, unchanged)

        async def check(change: Changes) -> Eval:
            self._typed[chosen.label] = change[chosen.kind]
            changed = replace(options, changes={**options.changes, **change})
            if chosen.label == _ADDITION:
                changed = replace(options, added_instructions=change[chosen.kind])
            return await self._prepare(rerunner, changed)

        return await ask_for_change(self._pane, chosen, check, "Every rerun gets this text.")


async def _parts_of(rerunner: Rerunner, trace_ids: list[str]) -> list[Changeable]:
    """What can be changed in all the runs, with its text in the newest that can be rerun."""
    errors = []
    for trace_id in reversed(trace_ids[-_RUNS_TRIED:]):
        try:
            parts = await rerunner.changeable_at(await rerunner.run_of(trace_id))
        except UsageError as error:
            errors.append(error)
        else:
            return [part for part in parts if part.kind in _FOR_ALL_RUNS]
    if len(trace_ids) > _RUNS_TRIED:
        return []
    raise errors[0]


def _summary(planned: Eval) -> Iterator[Line]:
    yield from plan_lines(planned)
    options = planned.options
    changes = [(kind.capitalize(), text) for kind, text in options.changes.items()]
    if options.added_instructions:
        changes.append(("Adding", options.added_instructions))
    for edit in options.edits:
        if isinstance(edit, RemoveTool):
            changes.append(("Without", f"the tool {edit.name}"))
        elif isinstance(edit, RemovePassages):
            changes += [("Without", passage) for passage in edit.passages]
    judged = "only by its exit status"
    if options.requirements:
        judged = "; ".join(one.title for one in options.requirements.listed)
    yield []
    for name, text in [*changes, ("Judged", judged)]:
        yield [(f"{name}: ", "muted"), (one_line(text, 140), "plain")]
    for note in planned.comparison().notes:
        yield [(f"⚠ {note}", "warning")]

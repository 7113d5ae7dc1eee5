"""Asks for a run's verdict, note, tags and case."""

from dataclasses import replace

from mellow.analysis.traces import TraceSummary, label_run
from mellow.base.errors import UsageError
from mellow.base.labels import Labels, checked_tags
from mellow.base.text import one_line
from mellow.tui.pane import Pane
from mellow_widgets.form import ChoiceField, FieldError, Form, TextField

_VERDICTS = {"passed": True, "failed": False, "none": None}


async def ask_for_labels(pane: Pane, trace: TraceSummary) -> None:
    """Shows the run's labels in a form, and records what the user changes."""
    core = pane.source.live_core
    labels = trace.labels
    verdict = next(name for name, passed in _VERDICTS.items() if passed is labels.passed)
    about = "Your mark outranks any other verdict."
    if labels.judged_by == "exit status":
        about = f"By its exit status it {verdict}. Your mark outranks that."
        verdict = "none"
    question = one_line(labels.question or "", 60)
    fields = [
        ChoiceField("verdict", "Verdict", list(_VERDICTS), verdict, help=about),
        TextField("note", "Note", labels.note or "", help="Why it passed or failed."),
        TextField("tags", "Tags", " ".join(labels.tags), help="Words, such as: prompt-v2 refunds"),
        TextField(
            "case",
            "Case",
            labels.given_case or "",
            placeholder=question,
            help="Runs of one case try the same task.",
        ),
    ]
    form = Form(f"Label run {trace.trace_id[:8]}", fields, verb="save")
    before = {field.name: field.text for field in fields}

    async def save(form: Form) -> str:
        changed = {name for name, text in before.items() if form.text(name) != text}
        change = Labels()
        note = ""
        if "case" in changed:
            change = _with_case(form.text("case"))
        if "tags" in changed:
            change = replace(change, tags=_tags(form.text("tags")))
        if "note" in changed and form.text("note").strip() and form.text("verdict") == "none":
            raise FieldError("verdict", "A note goes with a verdict. Choose passed or failed.")
        if changed & {"verdict", "note"}:
            change = replace(change, passed=_VERDICTS[form.text("verdict")], judged_by="user")
            # The old note was the reason for the old verdict.
            note = form.text("note") if "note" in changed else ""
        if not changed:
            return "Nothing was changed."
        return await label_run(core, trace.trace_id, change, note)

    pane.show_status(await pane.ask.form(form, save), "good")


def _with_case(text: str) -> Labels:
    try:
        return Labels.typed(case=text)
    except UsageError as error:
        raise FieldError("case", str(error)) from None


def _tags(text: str) -> tuple[str, ...]:
    try:
        return checked_tags(text.replace(",", " ").split())
    except UsageError as error:
        raise FieldError("tags", str(error)) from None

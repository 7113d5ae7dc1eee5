"""Asks a model what went wrong in a trace, and offers to try its change."""

from mellow.analysis.opinion import Opinion, prepare_inquiry
from mellow.base.records import Record
from mellow.replay.fork import Changes
from mellow.replay.rerun import Rerunner
from mellow.tui.model_picker import pick_model
from mellow.tui.pane import Pane, ShowTrace
from mellow.tui.progress import with_progress
from mellow.tui.prompts import PromptCancelled
from mellow.views.opinion import opinion_lines
from mellow_widgets.dialogs import MAX_DIALOG_WIDTH, Choice

_MARGINS = 10
_TRY = "try it as a fork"


async def ask_for_opinion(pane: Pane, trace_id: str) -> tuple[Record, Changes]:
    """Returns the fork that the user wants to try. Raises PromptCancelled if they want none."""
    core = pane.source.live_core
    judge = await pick_model(pane, "Ask which model what went wrong?")
    inquiry = await prepare_inquiry(core, trace_id, judge.name)
    await pane.ask.confirm_or_cancel("Send this run?", inquiry.announcement)
    opinion = await with_progress(pane.ask, f"Asking {judge.name}", lambda _: inquiry.ask())
    answer = await _show(pane, opinion)
    if answer == _TRY and opinion.change:
        kind, text, step = opinion.change
        if kind == "result":
            return step, {"result": text}
        return step, await Rerunner(core).with_added_instructions(step, {}, text)
    if opinion.step:
        pane.post_message(ShowTrace(opinion.step))
    raise PromptCancelled


async def _show(pane: Pane, opinion: Opinion) -> str:
    answers = {}
    if opinion.change:
        answers["f"] = _TRY
    if opinion.step:
        answers["enter"] = "show the step"
    lines = list(opinion_lines(opinion, min(pane.app.size.width, MAX_DIALOG_WIDTH) - _MARGINS))
    return await pane.ask.dialog(Choice("Why", lines, answers, "close"))

"""What the runtime needs to continue a recorded run as a fork."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from mellow.base.errors import UsageError
from mellow.capture.context import Context
from mellow.dialects.conversation import Message, ToolSpec
from mellow.runtime.events import TextDelta
from mellow.runtime.loop import Opening
from mellow.runtime.reuse import ReusedStep, record_reused
from mellow.runtime.run import Run
from mellow.runtime.tools.recorded_calls import KnownResult
from mellow.runtime.tools.repeats import Repeats
from mellow.runtime.tools.tool import AbsentTool
from mellow.runtime.tools.toolbox import Toolbox


@dataclass(frozen=True, slots=True)
class Resumption:
    """The state of a recorded run at the step where a fork continues it."""

    trace_id: str
    run_id: str
    """The record of the run that is forked."""
    history: Sequence[Message]
    turn: Sequence[Message]
    """The user's message, then the tool calls and results up to here."""
    earlier_rounds: int
    """How many of those rounds of calls were made in earlier attempts."""
    opening: Opening
    known_results: Mapping[str | None, KnownResult]
    """By call id, the known results of the calls in the opening's recorded answer."""
    reused: Sequence[ReusedStep]
    repeats: Repeats
    tools: Sequence[ToolSpec]
    """The tools as the model was shown them."""
    are_tools_edited: bool
    notes: list[str]
    """Warnings for the user. `begin` adds to them."""

    async def begin(self, run: Run, context: Context, toolbox: Toolbox) -> None:
        """Brings the toolbox to the recorded state, and records the reused steps."""
        self._check_tools(toolbox)
        self._restore_side_effects(toolbox)
        toolbox.known_results = dict(self.known_results)
        await record_reused(run.capture, context, self.reused)
        answer = self.opening.recorded_answer
        if answer and answer.text:
            run.report(lambda: TextDelta(record_id=context.parent_id or "", text=answer.text))

    def _check_tools(self, toolbox: Toolbox) -> None:
        """Notes how the tools differ from the recording. Raises UsageError if one is needed now."""
        absent = [tool.spec.name for tool in toolbox.tools if isinstance(tool, AbsentTool)]
        answer = self.opening.recorded_answer
        calls = answer.tool_calls if answer else ()
        for call in calls:
            if call.name in absent and call.id not in self.known_results:
                raise UsageError(
                    f"{call.name} cannot be run: the agent does not have it here. "
                    "Give its result instead, or fork with the agent that has it."
                )
        if absent:
            self.notes.append(f"Calls of these tools will fail here: {', '.join(absent)}.")
        if self.are_tools_edited:
            toolbox.specs = list(self.tools)
        elif changed := [spec.name for spec in toolbox.specs if spec not in self.tools]:
            self.notes.append(f"New or changed since the run: {', '.join(changed)}.")

    def _restore_side_effects(self, toolbox: Toolbox) -> None:
        """Notes which tools have run, so that a retry repeats no more than in the original."""
        rounds = [(calls, results) for calls, results in pairwise(self.turn) if calls.tool_calls]
        for number, (calls, results) in enumerate(rounds, 1):
            toolbox.remember(calls.tool_calls, results.tool_results)
            if number == self.earlier_rounds:
                toolbox.begin_retry()

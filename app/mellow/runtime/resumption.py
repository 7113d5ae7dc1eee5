"""Where a fork takes a run up, and what it brings along."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from mellow.base.errors import UsageError
from mellow.capture.context import Context
from mellow.dialects.conversation import Message, ToolSpec
from mellow.runtime.events import TextDelta
from mellow.runtime.loop import Opening
from mellow.runtime.reuse import Reused, show_reused
from mellow.runtime.run import Run
from mellow.runtime.tools.recorded_calls import Settled
from mellow.runtime.tools.repeats import AbsentTool, Repeats
from mellow.runtime.tools.toolbox import Toolbox


@dataclass(frozen=True, slots=True)
class Resumption:
    trace_id: str
    run_id: str
    """The record of the run that is forked."""
    history: Sequence[Message]
    turn: Sequence[Message]
    """The user's message, then the tool calls and results up to here."""
    spent_rounds: int
    """How many of those rounds of calls were made in earlier attempts."""
    opening: Opening
    settled: Mapping[str | None, Settled]
    """By id, for the calls in what the opening says."""
    reused: Sequence[Reused]
    repeats: Repeats
    tools: Sequence[ToolSpec]
    """As the model was shown them."""
    are_tools_edited: bool
    notes: list[str]

    async def begin(self, run: Run, context: Context, toolbox: Toolbox) -> None:
        self._fit_tools(toolbox)
        self._recall_effects(toolbox)
        toolbox.known_results = dict(self.settled)
        await show_reused(run.capture, context, self.reused)
        said = self.opening.said
        if said and said.text:
            run.report(lambda: TextDelta(record_id=context.parent_id or "", text=said.text))

    def _fit_tools(self, toolbox: Toolbox) -> None:
        absent = [one.spec.name for one in toolbox.tools if isinstance(one, AbsentTool)]
        for call in self.opening.said.tool_calls if self.opening.said else ():
            if call.name in absent and call.id not in self.settled:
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

    def _recall_effects(self, toolbox: Toolbox) -> None:
        """So that a retry in the fork repeats no more than one in the original would have."""
        rounds = [(asked, told) for asked, told in pairwise(self.turn) if asked.tool_calls]
        for number, (asked, told) in enumerate(rounds, 1):
            toolbox.remember(asked.tool_calls, told.tool_results)
            if number == self.spent_rounds:
                toolbox.begin_retry()

"""Asks the model, runs the tools that it calls, and asks again until it answers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from mellow.base.errors import MellowError
from mellow.base.text import plural
from mellow.capture.context import Context
from mellow.dialects.conversation import Conversation, Message, Text, ToolResult
from mellow.runtime.agents import AgentFile
from mellow.runtime.generation import Generator
from mellow.runtime.run import Refused
from mellow.runtime.tools.invocation import INTERRUPTED
from mellow.runtime.tools.toolbox import Toolbox

_LEFT_OUT = "The call was made. Its result is left out, since a request that held it was refused."

SaveProgress = Callable[[Sequence[Message]], None]
"""Stores the turn so far, in case the process is killed before the turn ends."""


class Opening(NamedTuple):
    """How a run begins. Only a fork's holds more than the user's message."""

    messages: Sequence[Message]
    """Of this turn, with any feedback."""
    attempt: int = 1
    feedback: str | None = None
    said: Message | None = None
    """The model's answer to them, if it is known."""


class ToolLoop:
    def __init__(
        self,
        file: AgentFile,
        generator: Generator,
        toolbox: Toolbox,
        history: Sequence[Message],
        turn: list[Message],
        opening: Opening,
        save_progress: SaveProgress,
    ) -> None:
        """`turn` is what the thread will keep. It starts as the user's message."""
        self.toolbox, self.opening, self._said = toolbox, opening, opening.said
        self._file, self._generator, self._turn = file, generator, turn
        self._save_progress = save_progress
        system = [Message("system", [Text(file.instructions)])] if file.instructions else []
        self._earlier = [*system, *(example.message for example in file.examples), *history]

    def first_messages(self) -> list[Message]:
        return [*self._earlier, *self.opening.messages]

    def so_far(self) -> list[Message]:
        """Up to the last tool result, with no rejected answer and no feedback."""
        return [*self._earlier, *self._turn]

    async def answer(
        self, context: Context, messages: list[Message], feedback: str | None = None
    ) -> Message:
        """Tool calls and their results are added to `messages` and to the turn."""
        for _ in range(self._file.max_steps):
            message = self._said or await self._generate(context, messages, feedback)
            self._said = None
            # Calls are run because they exist: some servers end a tool turn with "stop".
            if not message.tool_calls:
                return message
            results: list[ToolResult] = []
            has_effects = self.toolbox.may_have_effects(message.tool_calls)
            if has_effects:
                unknown = [
                    ToolResult(call.id, INTERRUPTED, call.name, is_error=True)
                    for call in message.tool_calls
                ]
                self._save_progress([*self._turn, message, Message("tool", unknown)])
            try:
                await self.toolbox.run_all(context, message.tool_calls, results)
            finally:
                # Also when cancelled: the model must learn which calls may have taken effect.
                step = [message, Message("tool", results)]
                messages += step
                self._turn += step
            if has_effects:
                self._save_progress(self._turn)
        raise MellowError(
            f"The model was still calling tools after {plural(self._file.max_steps, 'step')}. "
            "Raise max_steps in the agent's file if it needs more."
        )

    async def _generate(
        self, context: Context, messages: list[Message], feedback: str | None
    ) -> Message:
        file = self._file
        conversation = Conversation(file.model, messages, self.toolbox.specs, file.parameters)
        try:
            return await self._generator.generate(context, conversation, feedback=feedback)
        except Refused:
            if messages[-1] is self._turn[-1]:
                self._withdraw_last()
            raise

    def _withdraw_last(self) -> None:
        """Kept, it would have every later message refused too."""
        if results := self._turn.pop().tool_results:
            self._turn.append(Message("tool", [replace(one, text=_LEFT_OUT) for one in results]))

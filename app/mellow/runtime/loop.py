"""Asks the model, runs the tools that it calls, and asks again until it answers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from mellow.base.errors import MellowError
from mellow.base.text import plural
from mellow.capture.context import Context
from mellow.dialects.conversation import Conversation, Message, Text, ToolResult
from mellow.runtime.agents import AgentFile
from mellow.runtime.generation import ModelCaller
from mellow.runtime.run import Refused
from mellow.runtime.tools.invocation import INTERRUPTED
from mellow.runtime.tools.toolbox import Toolbox

_LEFT_OUT = "The call was made. Its result is left out, since a request that held it was refused."

SaveProgress = Callable[[Sequence[Message]], None]
"""Stores the turn so far, in case the process is killed before the turn ends."""


class Opening(NamedTuple):
    """The state that a run begins in. Except in a fork, it is only the user's message."""

    messages: Sequence[Message]
    """This turn's messages, with any feedback on an earlier attempt."""
    attempt: int = 1
    feedback: str | None = None
    recorded_answer: Message | None = None
    """The model's answer to those messages, if the fork reuses it."""


class ToolLoop:
    """The loop of model calls and tool calls within one turn."""

    def __init__(
        self,
        file: AgentFile,
        caller: ModelCaller,
        toolbox: Toolbox,
        history: Sequence[Message],
        turn: list[Message],
        opening: Opening,
        save_progress: SaveProgress,
    ) -> None:
        """`turn` is what the thread will keep. It starts as the user's message."""
        self.toolbox = toolbox
        self.opening = opening
        self._recorded_answer = opening.recorded_answer
        self._file = file
        self._caller = caller
        self._turn = turn
        self._save_progress = save_progress
        self._history: list[Message] = []
        if file.instructions:
            self._history.append(Message("system", [Text(file.instructions)]))
        self._history += [example.message for example in file.examples]
        self._history += history

    def first_messages(self) -> list[Message]:
        """The messages of the run's first request."""
        return [*self._history, *self.opening.messages]

    def so_far(self) -> list[Message]:
        """The messages up to the last tool result, without rejected answers or feedback."""
        return [*self._history, *self._turn]

    async def answer(
        self, context: Context, messages: list[Message], feedback: str | None = None
    ) -> Message:
        """Runs the loop, and returns the first message that calls no tool.

        Tool calls and their results are added to `messages` and to the turn.
        """
        for _ in range(self._file.max_steps):
            message = self._recorded_answer or await self._generate(context, messages, feedback)
            self._recorded_answer = None
            # The finish reason is no guide: some servers end a turn of tool calls with "stop".
            if not message.tool_calls:
                return message
            results: list[ToolResult] = []
            has_effects = self.toolbox.may_have_effects(message.tool_calls)
            if has_effects:
                interrupted = [
                    ToolResult(call.id, INTERRUPTED, call.name, is_error=True)
                    for call in message.tool_calls
                ]
                self._save_progress([*self._turn, message, Message("tool", interrupted)])
            try:
                await self.toolbox.run_all(context, message.tool_calls, results)
            finally:
                # Also when cancelled: the model must learn which calls may have taken effect.
                new_messages = [message, Message("tool", results)]
                messages += new_messages
                self._turn += new_messages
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
            return await self._caller.generate(context, conversation, feedback=feedback)
        except Refused:
            if messages[-1] is self._turn[-1]:
                self._drop_refused_message()
            raise

    def _drop_refused_message(self) -> None:
        """Takes a refused message out of the turn, or every later request would be refused too.

        Tool results are replaced by a note, since each call needs a result.
        """
        if results := self._turn.pop().tool_results:
            self._turn.append(Message("tool", [replace(one, text=_LEFT_OUT) for one in results]))

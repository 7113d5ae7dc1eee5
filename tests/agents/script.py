"""What the scripted model is asked, and what it answers, apart from any provider's format.

A script maps a task to its turns. A conversation belongs to the task that its user last named, and
gets the turn that follows the answers it already holds. So the model needs no memory, and parallel
sub-agents, replays and reruns all get the right answer.

A turn is a text, a `Call`, a list of those, or a function from the `Prompt` to one of them.
"""

import hashlib
import json
from dataclasses import dataclass, field

SIDE_ANSWER = "A scripted answer."
"""For a request that the script does not cover, such as one for a title or a summary."""


class Call:
    """A call of a tool. A dot in the name sets off its namespace."""

    def __init__(self, name, /, **arguments):
        self.name = name
        self.arguments = arguments


@dataclass
class Message:
    role: str
    """`user`, `assistant`, `tool` or `system`."""
    text: str


@dataclass
class Prompt:
    model: str
    system: str
    messages: list[Message]
    tools: list

    @property
    def results(self):
        return [message.text for message in self.messages if message.role == "tool"]

    @property
    def tokens(self):
        texts = [self.system, json.dumps(self.tools), *(each.text for each in self.messages)]
        return sum(len(text) for text in texts) // 4 + 1


@dataclass
class Answer:
    id: str
    model: str
    task: str | None
    input_tokens: int
    text: str = ""
    calls: dict[str, Call] = field(default_factory=dict)
    """By their ids."""

    @property
    def output_tokens(self):
        arguments = [call.arguments for call in self.calls.values()]
        return len(self.text + json.dumps(arguments)) // 4 + 1

    @property
    def tokens(self):
        return self.input_tokens + self.output_tokens


def answer(script, prompt):
    task, position = _place(script, prompt.messages)
    parts = [SIDE_ANSWER]
    if task is not None:
        turns = script[task]
        turn = turns[min(position, len(turns) - 1)]
        if callable(turn):
            turn = turn(prompt)
        parts = turn if isinstance(turn, list) else [turn]
    calls = [part for part in parts if isinstance(part, Call)]
    if calls and not prompt.tools:
        task, parts, calls = None, [SIDE_ANSWER], []

    digest = hashlib.sha256(repr(prompt).encode()).hexdigest()[:20]
    text = "".join(part for part in parts if isinstance(part, str))
    by_id = {f"call_{digest}{index}": call for index, call in enumerate(calls)}
    return Answer(digest, prompt.model, task, prompt.tokens, text, by_id)


def _place(script, messages):
    """The task that was last named, and how many answers have followed."""
    task = None
    position = 0
    previous_role = None
    for message in messages:
        if message.role == "user":
            named = [each for each in script if each in message.text]
            if named:
                task = max(named, key=message.text.rfind)
                position = 0
        elif message.role == "assistant" and previous_role != "assistant":
            position += 1
        previous_role = message.role
    return task, position

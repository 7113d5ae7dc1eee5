"""Tool calls as OpenAI Chat and Ollama send them, whole or a few characters at a time."""

from dataclasses import dataclass, field
from typing import Any

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.dialects.assembler import Fragments
from mellow.dialects.conversation import ToolCall, arguments_text, free_text_arguments


@dataclass(slots=True)
class _OpenCall:
    id: str | None
    index: int | None
    name: str = ""
    arguments: Fragments = field(default_factory=Fragments)
    extra: Json = field(default_factory=dict)
    takes_free_text: bool = False

    def add(self, delta: Json) -> None:
        function = mapping(delta.get("function"))
        if not function and (custom := mapping(delta.get("custom"))):
            function = {"name": custom.get("name"), "arguments": custom.get("input")}
            self.takes_free_text = True
        if (name := string(function.get("name"))) != self.name:
            self.name += name
        self.arguments.append(arguments_text(function.get("arguments")))
        if extra_content := delta.get("extra_content"):
            self.extra["extra_content"] = extra_content

    def is_followed_by(self, delta: Json) -> bool:
        """Whether this call is whole and the delta begins another, though no new id says so."""
        function = mapping(delta.get("function"))
        name = function.get("name")
        # Some servers repeat the name with each fragment, so rule those out before joining any.
        opens_arguments = arguments_text(function.get("arguments")).lstrip().startswith("{")
        if not name or (name == self.name and not opens_arguments):
            return False
        arguments = self.arguments.text()
        return arguments.endswith("}") and jsontext.parse(arguments) is not None

    def finished(self) -> ToolCall:
        text = self.arguments.text()
        arguments = free_text_arguments(text) if self.takes_free_text else text
        return ToolCall(self.id, self.name, arguments, self.extra)


class ToolCalls:
    """Gathers tool calls. Neither `id` nor `index` can be relied on to be there, or to differ."""

    def __init__(self) -> None:
        self._calls: list[_OpenCall] = []
        self._latest: dict[tuple[str | None, int | None], _OpenCall] = {}
        """By id and index. None stands for any."""

    def add_whole(self, calls: Any) -> None:
        for call in sequence(calls):
            if isinstance(call, dict):
                self._open(string(call.get("id")) or None, None).add(call)

    def add_deltas(self, deltas: Any) -> None:
        for delta in sequence(deltas):
            if isinstance(delta, dict):
                call_id, index = string(delta.get("id")) or None, delta.get("index")
                index = index if isinstance(index, int) else None
                call = self._continued(call_id, index, delta) or self._open(call_id, index)
                if call_id and not call.id:
                    call.id = call_id
                    self._latest[call_id, call.index] = self._latest[call_id, None] = call
                call.add(delta)

    def finished(self) -> list[ToolCall]:
        # Some servers fill every field that they do not use with an empty value.
        return [c.finished() for c in self._calls if c.id or c.name or c.arguments.text()]

    def _open(self, call_id: str | None, index: int | None) -> _OpenCall:
        self._calls.append(call := _OpenCall(call_id, index))
        for key in ((call_id, index), (call_id, None), (None, index), (None, None)):
            self._latest[key] = call
        return call

    def _continued(self, call_id: str | None, index: int | None, delta: Json) -> _OpenCall | None:
        """Matches on id, then on index, then takes the latest call."""
        if call_id and (namesake := self._latest.get((call_id, None))):
            # Some servers give all the calls of a turn one id, and tell them apart by index.
            is_named = mapping(delta.get("function")).get("name")
            return self._latest.get((call_id, index)) or (None if is_named else namesake)
        call = self._latest.get((None, index))
        if call is None or (call_id and call.id) or call.is_followed_by(delta):
            return None
        return call


def calls_in(message: Json) -> Any:
    """The older form of the API had one `function_call` in place of a list."""
    if calls := message.get("tool_calls"):
        return calls
    function = message.get("function_call")
    if function and any(mapping(function).values()):
        return [{"function": function}]
    return None


def executed_call(tool: Json) -> ToolCall:
    """An item of `executed_tools`, which is how Groq lists the tools that it ran itself."""
    return ToolCall(
        string(tool.get("id")) or None,
        string(tool.get("name")) or string(tool.get("type")),
        arguments_text(tool.get("arguments")),
        run_by_provider=True,
        result=arguments_text(tool.get("output")),
    )

"""Changes a program's model request, in any dialect. What no change touches stays as it came."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any
from urllib.parse import quote

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsontext import Json, JsonPath, mapping, sequence
from mellow.base.records import Headers
from mellow.dialects.conversation import INSTRUCTION_ROLES, Conversation, Message, Text, ToolResult
from mellow.dialects.dialect import Dialect
from mellow.dialects.editing import object_at

_BILLING_STAMP = "x-anthropic-billing-header:"
"""It starts a block of the system prompt that the provider reads, and the model does not."""
_NO_OUTPUT = "(no output)"


@dataclass(slots=True)
class ModelRequest:
    """A model request that is about to be sent. Its methods change it in place."""

    dialect: Dialect
    url: str
    headers: Headers
    body: Json
    is_changed: bool = False

    @property
    def conversation(self) -> Conversation:
        """The request as it is now. The paths in it hold until something is removed."""
        return self.dialect.read_request(self.body)

    @property
    def model(self) -> str:
        return self.dialect.model_in(self.url) or self.conversation.model

    @property
    def _members(self) -> Json:
        """The object that holds the history and the tools: the body, or what it wraps."""
        if self.dialect.envelope_key:
            return object_at(self.body, self.dialect.envelope_key)
        return self.body

    def set_model(self, model: str) -> None:
        found = self.dialect.match(self.url)
        if found and found.lastindex:
            start, end = found.span(found.lastindex)
            self.url = self.url[:start] + quote(model, safe="@%") + self.url[end:]
            self.is_changed = True
        else:
            self._write((self.dialect.model_key,), model)

    def set_parameters(self, parameters: Json) -> None:
        """Merges these into the request's own. A null removes one."""
        for key, value in parameters.items():
            _merge(self.body if key in self.body else self._members, {key: value})
        self.is_changed = True

    def set_instructions(self, text: str) -> None:
        """Replaces the system prompt, or adds one."""
        parts = instruction_parts(self.conversation)
        if parts:
            # The last block is kept, since a cache marker is there if anywhere.
            self.set_text(parts[-1], text)
            for part in reversed(parts[:-1]):
                self._remove(part.path)
        elif text.strip():
            self._add_instructions(text)

    def set_text(self, part: Text, text: str) -> None:
        """Replaces a text. A blank one is removed, with its message if that holds nothing else."""
        holder = self._block_at(part.path)
        if text.strip():
            self._write(part.path, text)
        elif holder[:-1] == self.dialect.history_path and self._asks_for_tools(holder):
            self._write(part.path, "")
        else:
            self._remove(part.path)

    def set_result(self, parts: Sequence[ToolResult], text: str) -> None:
        """Replaces the result of one tool call, which may be in several parts."""
        first = parts[0]
        if first.object_path:
            value = jsontext.parse(text)
            self._write(first.object_path, value if isinstance(value, dict) else {"result": text})
        elif not first.path:
            raise UsageError("This tool's result is not text in the request, so it cannot change.")
        elif first.path[-1] == "text" and not text.strip():
            self._write(first.path, _NO_OUTPUT)  # Providers refuse an empty block.
        else:
            self._write(first.path, text)
        for part in reversed(parts[1:]):
            self._remove(part.path)

    def mark_as_success(self, result: ToolResult) -> None:
        """Takes the error flag off a result, where the dialect has one."""
        flag = self.dialect.form_of(self.body).success_flag(result)
        if flag and result.is_error:
            self._write(*flag)

    def remove_tool(self, name: str) -> None:
        """Stops offering a tool."""
        tools = self.dialect.tool_list(self.body)
        for declared in self.dialect.declared_tools(self.body):
            if declared.name == name:
                _remove_item(tools, declared.definition)
                self.is_changed = True
        if self.dialect.tools_path[0] in self._members and not self.dialect.declared_tools(
            self.body
        ):
            # Providers refuse an empty list, and a choice among no tools.
            for key in (self.dialect.tools_path[0], "tool_choice", "parallel_tool_calls"):
                self._members.pop(key, None)

    def edit_descriptions(self, edit: Callable[[str, str], str]) -> None:
        """Passes each tool's name and description to `edit`, which returns the new description."""
        for declared in self.dialect.declared_tools(self.body):
            outer = mapping(declared.definition)
            for fields in (outer, *map(mapping, outer.values())):
                old = fields.get("description")
                if isinstance(old, str) and "name" in fields:
                    fields["description"] = edit(declared.name, old)
                    self.is_changed |= fields["description"] != old

    def _add_instructions(self, text: str) -> None:
        dialect = self.dialect.form_of(self.body)
        members = dialect.write_system_prompt(text)
        history = self._members.get(dialect.history_key)
        if members:
            self._members.update(members)
        elif dialect.system_keys:
            self._members[dialect.system_keys[0]] = text
        elif isinstance(history, list):
            history.insert(0, dialect.write_message("system", text))
        else:
            raise UsageError("This request is a bare prompt, which has no place for instructions.")
        self.is_changed = True

    def _asks_for_tools(self, message_path: JsonPath) -> bool:
        return bool(self.dialect.read_message(self._read(message_path)).tool_calls)

    def _block_at(self, path: JsonPath) -> JsonPath:
        """The innermost item of a list on this path, or else the request's member."""
        indexes = [depth for depth, step in enumerate(path) if isinstance(step, int)]
        if indexes:
            return path[: indexes[-1] + 1]
        return self.dialect.holder_of(path)

    def _read(self, path: JsonPath) -> Any:
        value: Any = self.body
        for step in path:
            value = value[step]
        return value

    def _write(self, path: JsonPath, value: Any) -> None:
        self._read(path[:-1])[path[-1]] = value
        self.is_changed = True

    def _remove(self, path: JsonPath) -> None:
        """Takes out the block that holds a value, and whatever that leaves empty."""
        holder = self._block_at(path)
        container = self._read(holder[:-1])
        del container[holder[-1]]
        self.is_changed = True
        if container == [] and holder[:-1] != self.dialect.history_path:
            self._remove(holder[:-1])


def instruction_parts(conversation: Conversation) -> list[Text]:
    """The texts that make up the system prompt. A developer's count only if there is no other."""
    leading = list(takewhile(lambda one: one.role in INSTRUCTION_ROLES, conversation.messages))
    messages = [message for message in leading if message.role == "system"] or leading
    return [part for part in _texts_in(messages) if not part.text.startswith(_BILLING_STAMP)]


def instructions_of(conversation: Conversation) -> str:
    return "\n\n".join(part.text for part in instruction_parts(conversation))


def _texts_in(messages: Sequence[Message]) -> list[Text]:
    return [part for one in messages for part in one.parts if isinstance(part, Text) and part.path]


def _remove_item(tools: list[Any], definition: Any) -> None:
    """Removes a tool from the list, or from a group in it. An emptied group goes too."""
    for tool in list(tools):
        if tool is definition:
            tools.remove(tool)
            return
        for group in map(sequence, mapping(tool).values()):
            if any(member is definition for member in group):
                group.remove(definition)
                if not group:
                    tools.remove(tool)
                return


def _merge(target: Json, patch: Json) -> None:
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict) and isinstance(target.get(key), dict):
            _merge(target[key], value)
        else:
            target[key] = value

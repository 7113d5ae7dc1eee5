"""Changes that are made to each live model request of a rerun.

A program resends its own unchanged history, so an edit finds its place by content, each time.
Text from the log may hold masks, which match whatever the program sends in their place.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mellow.base import jsontext
from mellow.base.addresses import target_of
from mellow.base.errors import UsageError
from mellow.base.records import Headers
from mellow.capture.linking import results_by_call
from mellow.capture.masking import TOKEN, is_secret_header
from mellow.capture.programs import users_words, without_notes
from mellow.capture.providers import Provider
from mellow.dialects.conversation import Conversation, Text, ToolCall, ToolResult
from mellow.dialects.request_editing import ModelRequest
from mellow.replay.rerun.passages import keep_passages, passages_in

Edit = Callable[[ModelRequest], None]
"""Changes a request in place, or leaves it alone. It may raise UsageError."""

SHORTEST_RANDOM_ID = 12

_NOTHING_LEFT = "."
_ACCOUNT_HEADER = re.compile(r"host|cookie|openai-.*|chatgpt-.*|x-goog-user-project")


@dataclass(frozen=True, slots=True)
class ReplaceText:
    """Replaces a passage wherever the model would read it. By default it is taken away.

    A message that is left empty is removed.
    """

    old: str
    new: str = ""
    roles: Collection[str] | None = None
    """Only in messages with these roles. A tool's result counts as `tool` wherever it stands."""

    def __call__(self, request: ModelRequest) -> None:
        pattern = pattern_for(self.old)

        def replaced(role: str, text: str) -> str:
            if self.roles is not None and role not in self.roles:
                return text
            return pattern.sub(lambda _: self.new, text)

        _rewrite(request, replaced)


@dataclass(frozen=True, slots=True)
class RemovePassages:
    """Takes away whole passages, as `passages_in` cuts them, wherever the model would read them."""

    passages: Sequence[str]
    also_within: bool = False
    """Also take away a text that is only a part of a passage, as a user may type one."""

    def __call__(self, request: ModelRequest) -> None:
        exact = set(self.passages)
        masked = [one for one in self.passages if TOKEN.search(one)]

        def is_kept(passage: str) -> bool:
            return passage not in exact and not any(is_same_text(one, passage) for one in masked)

        def shortened(_: str, text: str) -> str:
            kept = keep_passages(text, is_kept)
            if self.also_within:
                for typed in exact.difference(passages_in(text)):
                    kept = pattern_for(typed).sub("", kept)
            # An emptied message would go, and providers want their roles in turn.
            return kept if kept.strip() or kept == text else _NOTHING_LEFT

        _rewrite(request, shortened)
        request.edit_descriptions(shortened)


def _rewrite(request: ModelRequest, rewritten: Callable[[str, str], str]) -> None:
    """Passes the role and the text of each message and result to a function that may change it."""
    # From the end, since a removal moves what follows it.
    for message in reversed(request.conversation.messages):
        for part in reversed(message.parts):
            if isinstance(part, ToolResult) and (part.path or part.object_path):
                text = rewritten("tool", part.text)
                if text != part.text:
                    request.set_result([part], text)
            elif isinstance(part, Text) and part.path:
                text = rewritten(message.role, part.text)
                if text != part.text:
                    request.set_text(part, text)


@dataclass(frozen=True, slots=True)
class RemoveTool:
    """Stops offering a tool."""

    name: str

    def __call__(self, request: ModelRequest) -> None:
        request.remove_tool(self.name)


@dataclass(frozen=True, slots=True)
class SetMessage:
    """Replaces one of the user's messages."""

    old: str
    new: str
    earlier: int
    """How many messages before it say the same."""

    def __call__(self, request: ModelRequest) -> None:
        same = [one for one in user_texts(request.conversation) if is_same_text(self.old, one.text)]
        if len(same) > self.earlier:
            request.set_text(same[self.earlier], self.new)


class Answered(NamedTuple):
    """A tool's result in a request, and its call unless the provider keeps the history."""

    call: ToolCall | None
    parts: list[ToolResult]


@dataclass(frozen=True, slots=True)
class SetResult:
    """Replaces the result of one tool call."""

    call: ToolCall
    """As the model made it. Where the model gave it no id, the program may have made one up."""
    text: str
    earlier: int = 0
    """How many calls before it in the history look the same."""

    def __call__(self, request: ModelRequest) -> None:
        same = self.results_in(request.conversation)
        if len(same) > self.earlier:
            parts = same[self.earlier]
            request.mark_as_success(parts[0])
            request.set_result(parts, self.text + _notes_after(parts[-1].text))

    def results_in(self, conversation: Conversation) -> list[list[ToolResult]]:
        """The results of each call that looks like this one."""
        return [parts for call, parts in _answered(conversation) if self._is_like(call, parts[0])]

    def _is_like(self, call: ToolCall | None, result: ToolResult) -> bool:
        own = self.call
        if call is None:
            return own.id is not None and own.id == result.call_id
        # Its arguments may hold an id that the program has made anew.
        if own.id == call.id and len(own.id or "") >= SHORTEST_RANDOM_ID:
            return True
        return call.name == own.name and is_same_text(_arguments(own), _arguments(call))


@dataclass(frozen=True, slots=True)
class SetModel:
    """Sends the calls of one model to another, which may be at another provider."""

    old: str
    new: str
    provider: Provider | None = None
    provider_headers: Headers = ()
    """They hold its key."""

    def __call__(self, request: ModelRequest) -> None:
        if request.model != self.old:
            return
        request.set_model(self.new)
        if self.provider:
            self._move(request, self.provider)

    def _move(self, request: ModelRequest, provider: Provider) -> None:
        address = request.url.partition("?")[0]
        api, path = request.dialect.standard_path_of(address) or (None, "")
        if provider.for_chat().api == api:
            provider = provider.for_chat()
        # A local server often speaks several APIs.
        if api is None or (provider.api != api and not provider.origin.is_local):
            raise UsageError(
                f"The program speaks {request.dialect.name}, and {provider.name} does not. "
                "Choose a model at a provider that does."
            )
        # The old provider's credentials must not go to the new one, in the query or a header.
        query = "?alt=sse" if "alt=sse" in target_of(request.url) else ""
        request.url = provider.url_for(path) + query
        replaced = {name.lower() for name, _ in self.provider_headers}
        kept = [
            (name, value)
            for name, value in request.headers
            if name.lower() not in replaced
            and not is_secret_header(name)
            and not _ACCOUNT_HEADER.fullmatch(name.lower())
        ]
        request.headers = [*kept, *self.provider_headers]


def user_texts(conversation: Conversation) -> list[Text]:
    """What the user wrote, without the notes that programs put beside it."""
    parts = [part for one in conversation.messages if one.role == "user" for part in one.parts]
    texts = [part for part in parts if isinstance(part, Text) and part.path]
    return [part for part in texts if users_words([part.text])] or texts


def pattern_for(masked: str) -> re.Pattern[str]:
    """Finds a text from the log in one that has its secrets."""
    pieces = TOKEN.split(masked)
    pattern = r"[\s\S]+?".join(map(re.escape, pieces))
    if len(pieces) > 1 and not pieces[0]:
        pattern = r"\S" + pattern.removeprefix(r"[\s\S]")
    if len(pieces) > 1 and not pieces[-1]:
        pattern = pattern.removesuffix(r"[\s\S]+?") + r"\S+"
    return re.compile(pattern)


def is_same_text(masked: str, text: str) -> bool:
    """Whether `text` is the text from the log, with any secrets in place of its masks."""
    if masked == text:
        return True
    if not TOKEN.search(masked):
        return False
    return pattern_for(masked).fullmatch(text) is not None


def _notes_after(result: str) -> str:
    """What the program put after a tool's result, such as a reminder. It is not the tool's."""
    own = without_notes(result)
    rest = result.strip().removeprefix(own)
    if rest == result.strip() and own:
        return ""
    return rest


def _arguments(call: ToolCall) -> str:
    arguments = call.parsed_arguments()
    if arguments is None:
        return call.arguments
    return jsontext.dumps(sorted(arguments.items()))


def _answered(conversation: Conversation) -> Iterator[Answered]:
    rounds: list[tuple[list[ToolCall], list[ToolResult]]] = [([], [])]
    for message in conversation.messages:
        if message.tool_calls:
            rounds.append((message.tool_calls, []))
        rounds[-1][1].extend(message.tool_results)
    without_calls = rounds[0][1]
    for call_id in dict.fromkeys(result.call_id for result in without_calls):
        yield Answered(None, [result for result in without_calls if result.call_id == call_id])
    for calls, results in rounds[1:]:
        for call, parts in zip(calls, results_by_call(calls, results), strict=True):
            if parts:
                yield Answered(call, parts)

"""The interface between a provider's JSON and the rest of Mellow.

docs/internals/adding-a-dialect.md has the steps for writing a new one.
"""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple
from urllib.parse import unquote

from mellow.base.jsontext import Json, JsonPath, mapping, sequence, string
from mellow.base.settings import Api
from mellow.dialects.assembler import Assembler
from mellow.dialects.chat_api import ChatApi
from mellow.dialects.conversation import Conversation, Message, ToolResult, other_fields
from mellow.dialects.editing import HeldRequest, ReplyEditor, ResponseBody
from mellow.dialects.search_text import SearchKeys, message_prose


class StandardPath(NamedTuple):
    """Where every provider of one API serves a dialect. PingMate moves a request by it."""

    api: Api
    pattern: str
    """Matches the end of a URL. The part that it matches is kept."""
    prefix: str
    """What goes before that part, such as `/v1`."""


class ProviderApi(NamedTuple):
    """How to reach a provider whose `api` setting has this name."""

    name: Api
    models_path: str
    key_header: str | None = None
    """The header that carries an API key. None for a bearer token."""
    headers: tuple[tuple[str, str], ...] = ()
    """Headers that every request needs."""
    chat: ChatApi | None = None
    """How Mellow's own agents write their requests."""
    openai_path: str | None = None
    """Without `chat`: where the provider imitates OpenAI's API, which the agents then use."""


class DeclaredTool(NamedTuple):
    """A tool as a request declares it, for the diff."""

    name: str
    definition: Any
    is_deferred: bool = False
    """It joins the prompt only when the model asks for it."""
    wrapper_key: str | None = None
    """A key that only wraps the tool's fields, and that the diff leaves out of its paths."""


def invoke_path(family: str) -> str:
    """A `path_pattern` for Bedrock's InvokeModel, where the model's id holds this pattern."""
    return rf"/model/(?=.*(?:{family}))(.+)/invoke(?:-with-response-stream)?"


class Dialect(ABC):
    """All that Mellow knows of one provider API's requests and responses.

    A subclass must set every attribute that has no value here, and write every abstract method.
    Otherwise its module raises TypeError on import. No method may raise on odd JSON: a field of
    the wrong type counts as absent.
    """

    name: ClassVar[str]
    path_pattern: ClassVar[str]
    """Matches the end of the URL paths that speak it. A group that matches is the model."""

    history_key: ClassVar[str]
    """The request's top-level key for the list of messages."""
    content_key: ClassVar[str]
    """A message's key for its text or its list of blocks."""
    system_keys: ClassVar[tuple[str, ...]]
    """Each spelling of the top-level key for the system prompt. Empty if that is a message."""
    tools_path: ClassVar[tuple[str, ...]]
    """The keys that lead from the top of a request to its list of tools."""
    schema_keys: ClassVar[tuple[str, ...]]
    """The keys that hold a tool's schema."""
    argument_keys: ClassVar[tuple[str, ...]]
    """The keys that hold a tool call's arguments."""
    id_keys: ClassVar[tuple[str, ...]]
    """The keys that hold ids, such as a tool call's. Search and the diff pass over them."""
    signature_keys: ClassVar[tuple[str, ...]]
    """The keys that hold signatures or encrypted data. Search and the diff pass over them."""
    usage_keys: ClassVar[tuple[str, ...]]
    """The response's keys for token counts and timings, at the top or one level down."""
    cache_marker_key: ClassVar[str | None]
    """The key by which a request marks the end of a cached prefix. None if there is none."""

    model_key: ClassVar[str] = "model"
    """The request's top-level key for the model, unless the URL names it."""
    bookkeeping_keys: ClassVar[tuple[str, ...]] = ()
    """The keys in a message that a program fills for itself. They are not the message's words."""
    envelope_key: ClassVar[str | None] = None
    """The key of an object that wraps the request. The keys named here are then inside it."""
    is_chat: ClassVar[bool] = True
    """False where the response is no message, as with embeddings."""
    prompt_keys: ClassVar[tuple[str, ...]] = ()
    """Top-level keys that hold a prompt in place of a list of messages."""
    newest_keys: ClassVar[tuple[str, ...]] = ()
    """Those of `prompt_keys` that hold what follows the history, wherever they stand."""
    transport_keys: ClassVar[tuple[str, ...]] = ("stream",)
    """Top-level keys that say how the call travels, such as the one that asks for a stream.

    They do not change the answer, so forks and the diff of two traces leave them out.
    """
    settings_cached_with_messages: ClassVar[tuple[str, ...]] = ()
    """Top-level keys whose change makes the provider's cache lose the messages."""
    streams_arrays: ClassVar[bool] = False
    """Whether a JSON response may be an array whose items arrive one by one."""
    continuation_key: ClassVar[str | None] = None
    """The top-level key by which a request names the last response instead of resending it all."""
    continuation_url: ClassVar[str] = "/"
    """Text in the URL of every call that can be continued. It only makes a search quicker."""
    conversation_key: ClassVar[str | None] = None
    """The top-level key by which a request names a conversation that the provider stores."""
    conversations_url: ClassVar[str] = "/"
    """The end of the URL at which such a conversation is created."""
    standard_paths: ClassVar[Sequence[StandardPath]] = ()
    provider_api: ClassVar[ProviderApi | None] = None
    """Set by the one dialect that a value of the providers' `api` setting stands for."""

    def __init__(self) -> None:
        missing = [name for name in inspect.get_annotations(Dialect) if not hasattr(self, name)]
        if missing:
            raise TypeError(f"{type(self).__name__} must set {', '.join(missing)}. See Dialect.")

    @abstractmethod
    def read_request(self, request: Json) -> Conversation:
        """The request as a conversation. Each Text and ToolResult gets its `path`."""

    @abstractmethod
    def token_limit(self, request: Json) -> int | None:
        """The most tokens that the request lets the model write, if it sets a limit."""

    @abstractmethod
    def forces_tool_call(self, request: Json) -> bool:
        """Whether the request makes the model call a tool."""

    @abstractmethod
    def write_message(self, role: str, text: str) -> Json:
        """An item of the history. `role` is `user` or `assistant`, or else `system`."""

    @abstractmethod
    def write_system_prompt(self, text: str) -> Json | None:
        """The top-level members that set a system prompt. None if it is the first message."""

    @abstractmethod
    def assembler(self) -> Assembler:
        """A new reader for one response."""

    @abstractmethod
    def reply_editor(self, request: HeldRequest, response: ResponseBody | None) -> ReplyEditor:
        """A new editor for one response, or for a blank one."""

    def continues(self, request: Json) -> bool:
        """Whether the request leaves out a history that the provider keeps."""
        return any(
            request.get(key) for key in (self.continuation_key, self.conversation_key) if key
        )

    def read_for_resending(self, request: Json) -> Conversation:
        """Like `read_request`, with whatever else a fork must send back to the provider."""
        return self.read_request(request)

    @property
    def chat_api(self) -> ChatApi | None:
        """How Mellow's own agents write requests in this dialect, if they do."""
        return self.provider_api.chat if self.provider_api else None

    def form_of(self, request: Json) -> "Dialect":
        """The dialect in which to add to a request, where one path takes several forms."""
        return self

    def assembler_for(self, first: Json) -> Assembler | None:
        """Another reader than `assembler`, if a response's first JSON object calls for one."""
        return None

    def role_of(self, item: Any) -> str:
        """The role of an item of the history, in the provider's word if it has one."""
        return string(mapping(item).get("role")) or self.read_message(item).role

    def declared_tools(self, request: Json) -> list[DeclaredTool]:
        """The request's tools as they were sent. This default takes each item for one tool."""
        declared = []
        for definition in self.tool_list(request):
            alone: Any = [definition]
            for key in reversed(self.tools_path):
                alone = {key: alone}
            names = [tool.name for tool in self.read_request(alone).tools]
            declared.append(DeclaredTool(", ".join(names), definition))
        return declared

    def success_flag(self, result: ToolResult) -> tuple[JsonPath, Any] | None:
        """Where to write which value, so that a failed result reads as a success.

        None if there is no such flag. A fork then says that the result still reads as an error.
        """
        return None

    def load_time_us(self, body: bytes) -> int | None:
        """How long the server spent loading the model, if its response says."""
        return None

    # The rest follows from the members above. A dialect does not override it.

    def match(self, url: str) -> re.Match[str] | None:
        return re.search(f"(?:{self.path_pattern})/?$", url.partition("?")[0].partition("#")[0])

    def model_in(self, url: str) -> str | None:
        found = self.match(url)
        if not found or not found.lastindex:
            return None
        model = unquote(found[found.lastindex])
        # An ARN may end in the model's id, which has a dot after its maker's name.
        ending = model.rpartition("/")[2]
        if model.startswith("arn:") and "." in ending:
            return ending
        return model

    @property
    def root(self) -> JsonPath:
        """The path of the object that holds the history, the system prompt and the tools."""
        return (self.envelope_key,) if self.envelope_key else ()

    @property
    def history_path(self) -> JsonPath:
        return (*self.root, self.history_key)

    @property
    def tool_list_path(self) -> JsonPath:
        """`tools_path`, from the top of the request even if it has an envelope."""
        return (*self.root, *self.tools_path)

    def holder_of(self, path: JsonPath) -> JsonPath:
        """The item of the history that a path leads into, or else the member of the request."""
        depth = len(self.history_path)
        if path[:depth] == self.history_path:
            return path[: depth + 1]
        if path[: depth - 1] == self.root:
            return path[:depth]
        return path[:1]

    def unwrapped(self, request: Json) -> Json:
        """The request with the members of its envelope, if it has one, at the top level."""
        if self.envelope_key is None:
            return request
        return other_fields(request, (self.envelope_key,)) | mapping(request.get(self.envelope_key))

    def standard_path_of(self, address: str) -> tuple[Api, str] | None:
        """The API that a URL without a query belongs to, and its path at any such provider."""
        for api, pattern, prefix in self.standard_paths:
            found = re.search(pattern, address)
            if found:
                return api, prefix + found[0]
        return None

    def read_message(self, item: Any) -> Message:
        """One item of a request's history."""
        messages = self.read_request({self.history_key: [item]}).messages
        return messages[0] if messages else Message("user", ())

    def tool_list(self, request: Json) -> list[Any]:
        """The list at `tools_path`. Empty if there is none."""
        value: Any = self.unwrapped(request)
        for key in self.tools_path:
            value = mapping(value).get(key)
        return sequence(value)

    def search_text(self, message: bytes) -> str:
        """The words of a message, without its role, ids and signatures. `message` is its JSON."""
        return message_prose(message, self.search_keys)

    def message_words(self, message: bytes) -> str:
        """Like `search_text`, without a program's bookkeeping. The index must keep that."""
        return message_prose(message, self._word_keys)

    @cached_property
    def _word_keys(self) -> SearchKeys:
        keys = self.search_keys
        return SearchKeys.adding([*keys.skipped, *self.bookkeeping_keys], keys.arguments)

    @cached_property
    def search_keys(self) -> SearchKeys:
        skipped = [*self._role_keys(), *self.id_keys, *self.signature_keys]
        if self.cache_marker_key:
            skipped.append(self.cache_marker_key)
        return SearchKeys.adding(skipped, self.argument_keys)

    def _role_keys(self) -> list[str]:
        """The keys that say who speaks: those whose text `write_message` sets by the role."""
        question = self.write_message("user", "")
        answer = self.write_message("assistant", "")
        return [
            key
            for key, value in question.items()
            if isinstance(value, str) and value != answer.get(key, value)
        ]

    @cached_property
    def message_keys(self) -> frozenset[str]:
        """Every top-level key that holds something said to the model."""
        return frozenset((self.history_key, *self.system_keys, *self.prompt_keys))

    @property
    def keeps_history(self) -> bool:
        """Whether a request may name the last response instead of resending the history."""
        return self.continuation_key is not None

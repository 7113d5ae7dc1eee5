"""Gemini inside the envelope of Google's Code Assist API, which Gemini CLI uses after a login."""

from dataclasses import replace

from mellow.base.jsontext import Json, mapping, string
from mellow.dialects.assembler import Assembler
from mellow.dialects.conversation import Conversation, other_fields
from mellow.dialects.editing import HeldRequest, ReplyEditor, ResponseBody
from mellow.dialects.gemini import Gemini, GeminiAssembler, GeminiEditor, read_conversation


class GeminiCli(Gemini):
    """The request is under `request`, beside the model, and each event is under `response`."""

    name = "Gemini Code Assist"
    path_pattern = r"/v1internal(?::|%3[Aa])(?:streamG|g)enerateContent"
    envelope_key = "request"
    usage_keys = ("usageMetadata", "traceId")
    transport_keys = ("user_prompt_id", "session_id", "requestId", "sessionId")
    standard_paths = ()
    provider_api = None

    def read_request(self, request: Json) -> Conversation:
        if "request" not in request:
            return super().read_request(request)
        inner = read_conversation(mapping(request["request"]), ("request",))
        parameters = other_fields(request, ("model", "request")) | inner.parameters
        return replace(inner, model=string(request.get("model")), parameters=parameters)

    def token_limit(self, request: Json) -> int | None:
        return super().token_limit(self.unwrapped(request))

    def forces_tool_call(self, request: Json) -> bool:
        return super().forces_tool_call(self.unwrapped(request))

    def assembler(self) -> Assembler:
        return WrappedAssembler()

    def reply_editor(self, request: HeldRequest, response: ResponseBody | None) -> ReplyEditor:
        return WrappedEditor(request, response)


DIALECT = GeminiCli()


class WrappedAssembler(GeminiAssembler):
    """Reads each event out of its envelope. An error has none."""

    def add_event(self, event: Json) -> None:
        super().add_event(mapping(event.get("response")) or event)


class WrappedEditor(GeminiEditor):
    """Takes the events out of their envelopes, and puts them back at the end."""

    def __init__(self, request: HeldRequest, response: ResponseBody | None = None) -> None:
        super().__init__(request, response)
        first = self.events[0]
        self._envelope = other_fields(first, ("response",)) if "response" in first else {}
        self.events = [mapping(event.get("response")) or event for event in self.events]

    def finish(self) -> None:
        super().finish()
        self.events = [self._envelope | {"response": event} for event in self.events]

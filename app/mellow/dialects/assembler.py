"""The base of each dialect's assembler, which builds a reply from a response's events."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping
from mellow.base.records import Bill
from mellow.dialects.billing import billed_cost, token_units
from mellow.dialects.conversation import Choice, Ending, Message, Part, Reply, ToolCall, Usage

# Proxies and spans pass on the finish reasons of whichever provider is behind them, so every
# dialect starts from these.
TOKEN_LIMITS = (
    "length", "max_tokens", "max_output_tokens", "model_context_window_exceeded", "MAX_TOKENS",
    "model_length",
)  # fmt: skip
FILTERS = (
    "content_filter", "refusal", "SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII",
    "IMAGE_SAFETY", "IMAGE_RECITATION", "IMAGE_PROHIBITED_CONTENT", "ESCALATION",
    "PUP_LIMITED_DISABLED", "MODEL_ARMOR",
)  # fmt: skip


class Fragments(list[str]):
    """Text that arrives in pieces. Joining it again costs little more than a copy."""

    def text(self) -> str:
        text = "".join(self)
        if len(self) > 1:
            if not text.isascii():
                # Servers that count in UTF-16 may send an emoji's halves in two events.
                text = text.encode("utf-16-le", "surrogatepass").decode(
                    "utf-16-le", "surrogatepass"
                )
            self[:] = [text]
        return text


class Assembler(ABC):
    """Builds a reply from a stream's events or from one whole response.

    It never raises: a field of the wrong type counts as absent.
    """

    NATURAL_ENDS: ClassVar[tuple[str, ...]] = ()
    """The finish reasons of a whole answer, in lower case."""
    PAUSES: ClassVar[tuple[str, ...]] = ()
    """The finish reasons of an answer that goes on when it is sent back."""
    TOKEN_LIMITS: ClassVar[tuple[str, ...]] = TOKEN_LIMITS
    """The finish reasons of an answer that ran out of tokens."""
    FILTERS: ClassVar[tuple[str, ...]] = FILTERS
    """The finish reasons of an answer that the provider stopped for its content."""

    def __init__(self) -> None:
        self.has_output = False
        """Some text or a tool call has come. The time to the first token ends here."""
        self.complete = False
        """The provider has said that the answer is over."""
        self.has_ended = False
        """The stream's last event has come. Usage or text may still follow a finish reason."""
        self.id: str | None = None
        self.model: str | None = None
        self.finish_reason: str | None = None
        self.error: str | None = None
        self.cut_off_by: str | None = None
        self.refusal: str | None = None
        self.usage_report: Json = {}
        """The provider's own report of what the call used, so far."""
        self._other_choices: dict[int, Self] = {}
        self._seen_choices: set[int] = set()
        self._open_choices: set[int] = set()

    @abstractmethod
    def add_event(self, event: Json) -> None:
        """Takes in one JSON object of a stream."""

    def add_whole(self, response: Json) -> None:
        """Takes in a response that was not streamed."""
        self.add_event(response)

    @abstractmethod
    def parts(self) -> list[Part]:
        """The answer so far. It may be asked for at any time, and must change nothing."""

    @abstractmethod
    def usage(self) -> Usage:
        """The token counts so far."""

    def bill(self, usage: Usage) -> Bill:
        """What the call is charged for. A dialect adds what it knows beyond the token counts."""
        return Bill(self.model, token_units(usage), {})

    def reply(self, usage: Usage | None = None) -> Reply:
        """The reply so far. `usage` is for counts that came from outside the model's JSON."""
        message = Message("assistant", self.parts())
        usage = usage or self.usage()
        return Reply(
            message=message,
            usage=usage,
            model=self.model,
            finish_reason=self.finish_reason,
            error=self.error,
            complete=self.complete,
            cut_off_by=self.cut_off_by or self._cut_off_call(message.tool_calls),
            other_choices=[
                Choice(Message("assistant", other.parts()), other.finish_reason)
                for _, other in sorted(self._other_choices.items())
            ],
            id=self.id,
            ending="refused" if self.refusal else self.ending_for(self.finish_reason),
            refusal=self.refusal,
            bill=self._final_bill(usage),
        )

    def _final_bill(self, usage: Usage) -> Bill:
        billed = billed_cost(self.usage_report)
        if billed:
            cost, is_partial = billed
            return Bill(self.model, token_units(usage), {}, cost, is_partial)
        bill = self.bill(usage)
        if self.complete:
            return bill
        # The counts of a stream that stopped early are those of its last report.
        return bill._replace(is_partial=True)

    def ending_for(self, reason: str | None) -> Ending:
        """What a finish reason means in this dialect."""
        if reason in self.FILTERS:
            return "refused"
        if reason in self.TOKEN_LIMITS:
            return "token_limit"
        if reason in self.PAUSES:
            return "paused"
        if reason is None or reason.lower() in self.NATURAL_ENDS:
            return "finished"
        return "unknown"

    def _cut_off_call(self, calls: list[ToolCall]) -> str | None:
        """Why the tool calls must not be run, if the answer's ending cut one off."""
        reason = self.finish_reason
        if calls and reason in self.FILTERS:
            # Even a whole call is not to be run: it may be what the provider objected to.
            return "The provider's filter cut off a tool call."
        if not calls or reason not in self.TOKEN_LIMITS:
            return None
        if self._is_whole(calls[-1]) and all(c.parsed_arguments() is not None for c in calls):
            return None
        return "The token limit cut off a tool call's arguments."

    def _is_whole(self, last_call: ToolCall) -> bool:
        # Empty arguments usually mean {}, but here the model may not have got to them.
        return jsontext.parse(last_call.arguments) is not None

    def add_usage_report(self, usage: Any) -> None:
        """Takes in a usage report. Each is a running total, so a field's last value wins."""
        self.usage_report |= {
            key: count for key, count in mapping(usage).items() if count is not None
        }

    def assembler_of_choice(self, index: Any, finish_reason: str) -> Self:
        """Notes an event of one choice, and returns the assembler that builds that choice.

        That is this one for the first choice. A stream is over only when all of them are.
        """
        index = index if type(index) is int else 0
        if finish_reason or index not in self._seen_choices:
            self._seen_choices.add(index)
            if finish_reason:
                self._open_choices.discard(index)
            else:
                self._open_choices.add(index)
            self.complete = not self._open_choices
        assembler = self
        if index:
            if index not in self._other_choices:
                self._other_choices[index] = type(self)()
            assembler = self._other_choices[index]
        if finish_reason:
            assembler.finish_reason = finish_reason
        return assembler

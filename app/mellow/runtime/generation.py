"""Gets a message from a model: sends the request, streams the answer, and retries."""

import asyncio
import random
import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

from mellow.base.errors import MellowError
from mellow.base.records import Headers, Kind, Record, header, new_id
from mellow.base.text import as_text, one_line, well_formed
from mellow.base.units import MILLISECOND
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.http.rules import retry_after
from mellow.capture.http.sender import Sent
from mellow.capture.providers import Catalogue, Provider
from mellow.dialects.adjustments import (
    THROUGH_RESPONSES,
    Adjustment,
    adjusted,
    adjustment_after,
    adjustments_for_host,
    advice_after,
    known_rejection,
)
from mellow.dialects.chat_api import BodyWriter
from mellow.dialects.conversation import Conversation, Message, Part, Reply, Text, ToolCall
from mellow.dialects.editing import random_id
from mellow.dialects.registry import RESPONSES_API, hit_token_limit
from mellow.plugins import GenerationPostCall, GenerationPreCall
from mellow.plugins.dispatch import Blocked, fire
from mellow.plugins.hooks import hooks_for
from mellow.runtime.events import Listener, ReasoningDelta, Retrying, TextDelta
from mellow.runtime.run import Refused, RequestBlocked, Run
from mellow.runtime.tools.http_tools import USER_AGENT

_RAISE_LIMIT = "Raise the limit under `parameters` in the agent's file."
_EMPTY_MESSAGE = Message("assistant", ())

LONGEST_WAIT_SECONDS = 60
FIRST_WAIT_SECONDS = 0.5

_LONGEST_BACKOFF_SECONDS = 8
_RETRYABLE_STATUSES = (408, 409, 429)
# A stream that has begun under a 200 can report these only in its error text.
_RETRYABLE_ERROR = re.compile(r"overloaded|rate.?limit|server_error|api_error|unavailable", re.I)
# These come as a 429, and last until somebody pays.
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|insufficient.balance|credit balance", re.I)

_HIGH_SURROGATES = "".join(map(chr, range(0xD800, 0xDC00)))

MAX_PAUSES = 10

# The request itself was refused: it is too long, say.
_REJECTED_STATUSES = (400, 413, 422)
_NO_SUCH_PATH = (404, 405)


@dataclass(frozen=True, slots=True)
class CallContext(Context):
    """A context that fixes its record's id, so that hooks can name a call before it is made."""

    record_id: str = field(default_factory=new_id)

    @classmethod
    def within(cls, context: Context) -> "CallContext":
        return cls(*(getattr(context, one.name) for one in fields(Context)))

    def new_record(self, kind: Kind, summary: str) -> Record:
        return Context.new_record(self, kind, summary)._replace(id=self.record_id)


class _DeltaReporter:
    """Reports one model call's growing text and reasoning to a listener, as deltas."""

    def __init__(self, record_id: str, listener: Listener | None) -> None:
        self.record_id = record_id
        self._listener = listener
        self._reported: dict[type[TextDelta | ReasoningDelta], str] = {}

    @property
    def has_text(self) -> bool:
        return TextDelta in self._reported

    def update(self, text: str, reasoning: str) -> None:
        """Reports the text so far, without half a surrogate pair at its end."""
        self.finish(text.rstrip(_HIGH_SURROGATES), reasoning.rstrip(_HIGH_SURROGATES))

    def finish(self, text: str, reasoning: str) -> None:
        """Reports whatever of the whole text has not been reported yet."""
        for kind, whole in ((ReasoningDelta, reasoning), (TextDelta, text)):
            whole = well_formed(whole)
            if whole != self._reported.get(kind, ""):
                self._report(kind, whole)

    def _report(self, kind: type[TextDelta | ReasoningDelta], text: str) -> None:
        if self._listener is None:
            return
        reported = self._reported.get(kind, "")
        self._reported[kind] = text
        replaces = not text.startswith(reported)
        more = text if replaces else text[len(reported) :]
        self._listener(kind(record_id=self.record_id, text=more, replaces=replaces))


class _Query(NamedTuple):
    """What one call of `generate` asks for. It stays the same across retries."""

    provider: Provider
    conversation: Conversation
    """Its model's name has no `provider/` prefix."""
    feedback: str | None
    judging: str | None
    """The requirement, if the model is judging one."""
    adjustments: list[Adjustment]


class ModelCaller:
    """Makes the model calls of one run."""

    def __init__(
        self,
        run: Run,
        catalogue: Catalogue,
        question: str,
        streams: bool,
        may_retract: bool,
        adjustments: dict[tuple[str, str], list[Adjustment]] | None = None,
    ) -> None:
        """Without `streams`, each call's text is reported whole when the call ends.

        Without `may_retract`, a call that has streamed some text is not tried again.
        `adjustments` is shared between runs. It has those that worked, by base URL and model.
        """
        self._adjustments = {} if adjustments is None else adjustments
        self.was_cut_short = False
        """Whether the agent's last message stopped at the token limit."""
        self.model_calls: list[Record] = []
        """The agent's own calls so far, without a judge's."""
        self._run = run
        self._catalogue = catalogue
        self._question = question
        self._streams = streams
        self._may_retract = may_retract
        self._writers: dict[tuple[str, bool], BodyWriter] = {}
        self._lacks_responses: set[str] = set()

    async def generate(
        self,
        context: Context,
        conversation: Conversation,
        *,
        feedback: str | None = None,
        judging: str | None = None,
    ) -> Message:
        """Gets the model's next message. Raises MellowError.

        The conversation's model is `provider/model`. What a model says while `judging` a
        requirement is not reported to the listener.
        """
        name, _, model = conversation.model.partition("/")
        provider = await self._catalogue.provider(name)
        if problem := known_rejection(conversation, provider.origin.host):
            raise MellowError(problem)
        key = (provider.base_url, model)
        adjustments = list(self._adjustments.get(key) or adjustments_for_host(provider.origin.host))
        conversation = replace(conversation, model=model)
        query = _Query(provider, conversation, feedback, judging, adjustments)
        parts: list[Part] = []
        for _ in range(MAX_PAUSES + 1):
            message, sent = await self._get_reply(context, query)
            self._adjustments[key] = adjustments
            parts += message.parts
            so_far = Message("assistant", list(parts))
            if not _is_paused(sent):
                return so_far
            messages = [*conversation.messages, so_far]
            query = query._replace(conversation=replace(conversation, messages=messages))
        raise MellowError(
            f"{name} paused the answer more than {MAX_PAUSES} times. Ask for less at once."
        )

    async def _get_reply(self, context: Context, query: _Query) -> tuple[Message, Sent]:
        """Gets one usable reply, with as many retries as it takes or the agent allows."""
        tries = 0
        while True:
            call = CallContext.within(context)
            listener = self._run.listener if query.judging is None else None
            deltas = _DeltaReporter(call.record_id, listener)
            sent = await self._send(call, query, deltas)
            if query.judging is None:
                self.model_calls.append(sent.entry.record)
            problem = None if _is_paused(sent) else problem_with(sent)
            message = await _run_post_call_hooks(
                self._run.capture, query.conversation.model, sent, problem
            )
            if problem is None:
                if query.judging is None:
                    self.was_cut_short = hit_token_limit(sent.entry.record)
                deltas.finish(message.text, message.reasoning)
                return message, sent
            if sent.reply and sent.reply.ending == "refused":
                raise Refused(problem)
            if deltas.has_text and not self._may_retract:
                raise MellowError(problem)
            if self._switch_api(query, sent, problem):
                continue
            if sent.entry.record.status in _REJECTED_STATUSES:
                self._adjust(query, sent, problem)
            else:
                tries += 1
                await self._wait_to_retry(sent, problem, tries)

    async def _send(self, call: CallContext, query: _Query, deltas: _DeltaReporter) -> Sent:
        capture = self._run.capture
        name = query.provider.name
        prompt = self._question
        if query.judging:
            prompt = f"{query.judging} (validation check)"
        try:
            guarded = await _run_pre_call_hooks(
                capture, call, query.conversation, prompt, query.feedback
            )
        except Blocked as error:
            request = self._request(query, query.conversation)
            (await capture.exchange(call, request, provider=name)).finish("denied", error.reason)
            raise RequestBlocked(error.reason) from None
        # Text that a guard may still change or block is not streamed.
        is_guarded = any(hook.is_guard for hook in hooks_for(GenerationPostCall))
        streams = self._streams and not is_guarded and not query.judging
        on_text = deltas.update if streams else None
        request = self._request(query, guarded)
        return await self._run.sender.send(call, request, provider=name, on_text=on_text)

    def _request(self, query: _Query, conversation: Conversation) -> Request:
        key = self._catalogue.key_of(query.provider)
        provider = query.provider.for_chat()
        api = provider.chat_api
        if THROUGH_RESPONSES in query.adjustments:
            api = RESPONSES_API
        # A judge's prompt would push the agent's history out of a writer that they shared.
        writer = self._writers.setdefault((api.path, bool(query.judging)), BodyWriter(api))
        headers = [USER_AGENT, ("Content-Type", "application/json"), *provider.own_headers(key)]
        body = writer.write(adjusted(conversation, query.adjustments))
        return Request("POST", provider.url_for(api.path), headers, body)

    def _switch_api(self, query: _Query, sent: Sent, problem: str) -> bool:
        """Moves to the Responses API if a rejection points to it. Returns whether to try again."""
        status = sent.entry.record.status
        if status not in (*_REJECTED_STATUSES, *_NO_SUCH_PATH):
            return False
        if THROUGH_RESPONSES in query.adjustments:
            if status not in _NO_SUCH_PATH:
                return False
            # A proxy passed on the advice, but does not serve that API.
            query.adjustments.remove(THROUGH_RESPONSES)
            self._lacks_responses.add(query.provider.base_url)
            return True
        provider = query.provider.for_chat()
        is_on_chat = provider.api == "openai" and not provider.uses_responses
        if not is_on_chat or query.provider.base_url in self._lacks_responses:
            return False
        if not THROUGH_RESPONSES.rejection.search(problem):
            return False
        self._add_adjustment(query, THROUGH_RESPONSES, sent.entry.record, problem)
        return True

    def _adjust(self, query: _Query, sent: Sent, problem: str) -> None:
        """Adds the adjustment that a rejection asks for. Raises Refused if there is none."""
        rejected = adjusted(query.conversation, query.adjustments)
        error = as_text(sent.body)
        adjustment = adjustment_after(rejected, error)
        is_openai = query.provider.for_chat().api == "openai" or query.provider.uses_responses
        if adjustment is None or not is_openai:
            if advice := advice_after(rejected, error):
                raise Refused(f"{problem.rstrip('.')}. {advice}")
            raise Refused(problem)
        self._add_adjustment(query, adjustment, sent.entry.record, problem)

    def _add_adjustment(
        self, query: _Query, adjustment: Adjustment, record: Record, problem: str
    ) -> None:
        query.adjustments.append(adjustment)
        reason = f"{adjustment.description}, since {record.provider} answered: {problem}"
        self._run.report(lambda: Retrying(record_id=record.id, reason=reason, wait_seconds=0))
        self._run.capture.notice(f"Trying {record.model} again {reason}")

    async def _wait_to_retry(self, sent: Sent, problem: str, tries: int) -> None:
        """Waits before the next try, or raises the problem if there is to be none."""
        record = sent.entry.record
        if tries > self._run.agent.file.retries or not is_retryable(record, sent.headers):
            raise MellowError(problem)
        wait = wait_before_retry(sent.headers, tries)
        if wait > LONGEST_WAIT_SECONDS:
            raise MellowError(
                f"{problem.rstrip('.')}. {record.provider} asks for a wait of {wait:,.0f} s, and "
                f"Mellow waits at most {LONGEST_WAIT_SECONDS} s. Try again later."
            )
        self._run.report(lambda: Retrying(record_id=record.id, reason=problem, wait_seconds=wait))
        capture = self._run.capture
        capture.notice(f"Trying {record.model} again in {wait:.1f} s: {capture.quoted(problem)}")
        await asyncio.sleep(wait)


async def _run_pre_call_hooks(
    capture: Capture,
    call: CallContext,
    conversation: Conversation,
    prompt: str,
    feedback: str | None,
) -> Conversation:
    """Returns the conversation as the guards left it. Their changes are sent, but not kept."""
    guarded = await fire(
        capture,
        GenerationPreCall,
        lambda: GenerationPreCall(
            record_id=call.record_id,
            trace_id=call.trace_id,
            generation_id=call.record_id,
            model=conversation.model,
            prompt=prompt,
            messages=list(conversation.messages),
            parameters=deepcopy(conversation.parameters),
            repair_feedback=feedback,
        ),
    )
    if guarded is None:
        return conversation
    return replace(conversation, messages=guarded.messages, parameters=guarded.parameters)


async def _run_post_call_hooks(
    capture: Capture, model: str, sent: Sent, problem: str | None
) -> Message:
    """Returns the model's message as the guards left it."""
    record = sent.entry.record
    received = sent.reply.message if sent.reply else _EMPTY_MESSAGE
    parts = list(with_unique_ids(received.parts))
    message = Message("assistant", parts)
    guarded = await fire(
        capture,
        GenerationPostCall,
        lambda: GenerationPostCall(
            record_id=record.id,
            trace_id=record.trace_id,
            generation_id=record.id,
            model=model,
            response=message.text,
            latency_ms=(record.duration_us or 0) / MILLISECOND,
            input_tokens=record.input_tokens,
            output_tokens=record.output_tokens,
            tool_calls=message.tool_calls,
            error=problem,
        ),
    )
    if guarded is None or guarded.response == message.text:
        return message
    # The guard's text replaces all text parts, and goes before the first tool call.
    others: list[Part] = [part for part in parts if not isinstance(part, Text)]
    at = next((i for i, part in enumerate(others) if isinstance(part, ToolCall)), len(others))
    return Message("assistant", [*others[:at], Text(guarded.response), *others[at:]])


def problem_with(sent: Sent) -> str | None:
    """Why the reply cannot be used, if it cannot."""
    record = sent.entry.record
    reply = sent.reply
    advice = f" {_RAISE_LIMIT}" if hit_token_limit(record) else ""
    if reply and reply.ending == "refused":
        return _refusal_message(reply)
    if record.error:
        return record.error + advice
    if not reply or not reply.complete or not (reply.finish_reason or reply.message.parts):
        return (
            f"{record.provider} did not answer as a model would. "
            "Check its base_url and api in the settings."
        )
    if advice and not (reply.message.text or reply.message.tool_calls):
        return f"The token limit came before any answer.{advice}"
    if reply.ending == "unknown":
        return (
            f"The model stopped with {one_line(reply.finish_reason or '', 80)!r}, which is no "
            "ordinary ending, so its answer may not be whole. Try again."
        )
    if _is_paused(sent):
        return "The provider paused the answer before its end."
    return None


def _is_paused(sent: Sent) -> bool:
    """Whether the provider paused the answer, and will continue it when it is sent back."""
    if sent.reply is None or sent.entry.record.error:
        return False
    return sent.reply.ending == "paused" and not sent.reply.message.tool_calls


def _refusal_message(reply: Reply) -> str:
    if reply.refusal:
        return f"The model refused: {one_line(reply.refusal, 1000)}"
    return (
        f"The model refused, or the provider's filter stopped it ({reply.finish_reason}). "
        "Reword the message."
    )


def with_unique_ids(parts: Sequence[Part]) -> Iterator[Part]:
    """Gives a new id to each tool call whose id is missing or repeated. Results match by id."""
    taken: set[str | None] = {None}
    for part in parts:
        if isinstance(part, ToolCall):
            if part.id in taken:
                part = replace(part, id=random_id("made_up"))
            taken.add(part.id)
        yield part


def is_retryable(record: Record, headers: Headers) -> bool:
    """Whether the call failed in a way that the same request might not later."""
    if record.outcome == "ok":
        return False
    should_retry = header(headers, "x-should-retry").strip().lower()
    if should_retry in ("true", "false"):
        return should_retry == "true"
    if _OUT_OF_CREDIT.search(record.error or ""):
        return False
    if record.status is None:
        return True
    if record.status >= 400:
        return record.status in _RETRYABLE_STATUSES or record.status >= 500
    if record.outcome == "truncated":
        # With a finish reason the model hit a limit. Without one the connection broke.
        return record.finish_reason is None
    return bool(_RETRYABLE_ERROR.search(record.error or ""))


def wait_before_retry(headers: Headers, tries: int) -> float:
    """Seconds to wait: what the provider asks for, or else exponential backoff with jitter."""
    requested = retry_after(headers)
    if requested is not None:
        return requested
    backoff: float = min(FIRST_WAIT_SECONDS * 2 ** (tries - 1), _LONGEST_BACKOFF_SECONDS)
    return backoff * random.uniform(0.75, 1)

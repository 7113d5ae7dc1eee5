"""Gets a message from a model: streams it to the listener, and tries again when that may help."""

import asyncio
from dataclasses import replace
from typing import NamedTuple

from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.sender import Sent
from mellow.dialects.adjustments import (
    Adjustment,
    adjusted,
    adjustment_after,
    adjustments_for_host,
    advice_after,
    known_rejection,
)
from mellow.dialects.assembler import TOKEN_LIMITS
from mellow.dialects.conversation import Conversation, Message, Part
from mellow.dialects.registry import CHAT_APIS
from mellow.errors import MellowError
from mellow.plugins import GenerationPostCall
from mellow.plugins.firing import Blocked
from mellow.plugins.registry import hooks_for
from mellow.providers.catalogue import Catalogue
from mellow.providers.provider import Provider
from mellow.runtime.bodies import BodyWriter
from mellow.runtime.endings import Refused, RequestBlocked
from mellow.runtime.model_call import CallContext, after_call, before_call, is_paused, problem_with
from mellow.runtime.progress import Retrying
from mellow.runtime.retries import LONGEST_WAIT_SECONDS, may_pass, wait_before_retry
from mellow.runtime.run import Run
from mellow.runtime.streaming import Deltas
from mellow.runtime.tools.http_tools import USER_AGENT
from mellow.text import as_text

MOST_PAUSES = 10

# The request itself was refused: it is too long, say.
_REFUSED = (400, 413, 422)


class _Asking(NamedTuple):
    provider: Provider
    conversation: Conversation
    """Its model has no provider before it."""
    feedback: str | None
    judging: str | None
    adjustments: list[Adjustment]


class Generator:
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

        `adjustments` is shared between runs. It has those that worked, by base URL and model.
        """
        self._adjustments = {} if adjustments is None else adjustments
        self.was_cut_short = False
        """Whether the agent's last message stopped at the token limit."""
        self._run, self._catalogue, self._question = run, catalogue, question
        self._streams, self._may_retract = streams, may_retract
        self._writers: dict[tuple[str, bool], BodyWriter] = {}

    async def generate(
        self,
        context: Context,
        conversation: Conversation,
        *,
        feedback: str | None = None,
        judging: str | None = None,
    ) -> Message:
        """The model is `provider/model`. What it says while `judging` a requirement is not told."""
        name, _, model = conversation.model.partition("/")
        provider = await self._catalogue.provider(name)
        if problem := known_rejection(conversation, provider.origin.host):
            raise MellowError(problem)
        key = (provider.base_url, model)
        adjustments = list(self._adjustments.get(key) or adjustments_for_host(provider.origin.host))
        conversation = replace(conversation, model=model)
        asking = _Asking(provider, conversation, feedback, judging, adjustments)
        parts: list[Part] = []
        for _ in range(MOST_PAUSES + 1):
            message, sent = await self._answer(context, asking)
            self._adjustments[key] = adjustments
            parts += message.parts
            so_far = Message("assistant", list(parts))
            if not is_paused(sent):
                return so_far
            messages = [*conversation.messages, so_far]
            asking = asking._replace(conversation=replace(conversation, messages=messages))
        raise MellowError(
            f"{name} paused the answer more than {MOST_PAUSES} times. Ask for less at once."
        )

    async def _answer(self, context: Context, asking: _Asking) -> tuple[Message, Sent]:
        """One usable reply, after as many tries as it takes or the agent allows."""
        tries = 0
        while True:
            call = CallContext.within(context)
            listener = self._run.listener if asking.judging is None else None
            deltas = Deltas(call.record_id, listener)
            sent = await self._send(call, asking, deltas)
            problem = None if is_paused(sent) else problem_with(sent)
            message = await after_call(self._run.capture, asking.conversation.model, sent, problem)
            if problem is None:
                if asking.judging is None:
                    self.was_cut_short = sent.entry.record.finish_reason in TOKEN_LIMITS
                deltas.finish(message.text, message.reasoning)
                return message, sent
            if sent.reply and sent.reply.ending == "refused":
                raise Refused(problem)
            if deltas.has_text and not self._may_retract:
                raise MellowError(problem)
            if sent.entry.record.status in _REFUSED:
                self._adjust(asking, sent, problem)
            else:
                tries += 1
                await self._wait_to_retry(sent, problem, tries)

    async def _send(self, call: CallContext, asking: _Asking, deltas: Deltas) -> Sent:
        capture, name = self._run.capture, asking.provider.name
        prompt = f"{asking.judging} (validation check)" if asking.judging else self._question
        try:
            ruled = await before_call(capture, call, asking.conversation, prompt, asking.feedback)
        except Blocked as error:
            request = self._request(asking, asking.conversation)
            (await capture.exchange(call, request, provider=name)).finish("denied", error.reason)
            raise RequestBlocked(error.reason) from None
        # What a guard may yet change or block is shown to nobody before it has ruled.
        is_guarded = any(hook.is_guard for hook in hooks_for(GenerationPostCall))
        streams = self._streams and not is_guarded and not asking.judging
        on_text = deltas.catch_up if streams else None
        request = self._request(asking, ruled)
        return await self._run.sender.send(call, request, provider=name, on_text=on_text)

    def _request(self, asking: _Asking, conversation: Conversation) -> Request:
        key, provider = self._catalogue.key_of(asking.provider), asking.provider.for_chat()
        api = CHAT_APIS[provider.api]
        # A judge's prompt would push the agent's history out of a writer that they shared.
        writer = self._writers.setdefault((provider.api, bool(asking.judging)), BodyWriter(api))
        headers = [USER_AGENT, ("Content-Type", "application/json"), *provider.own_headers(key)]
        body = writer.write(adjusted(conversation, asking.adjustments))
        return Request("POST", provider.url_for(api.path), headers, body)

    def _adjust(self, asking: _Asking, sent: Sent, problem: str) -> None:
        """Adds the adjustment that a rejection asks for. Raises Refused if there is none."""
        rejected = adjusted(asking.conversation, asking.adjustments)
        error = as_text(sent.body)
        adjustment = adjustment_after(rejected, error)
        if adjustment is None or asking.provider.for_chat().api != "openai":
            if advice := advice_after(rejected, error):
                raise Refused(f"{problem.rstrip('.')}. {advice}")
            raise Refused(problem)
        asking.adjustments.append(adjustment)
        record = sent.entry.record
        reason = f"{adjustment.description}, since {record.provider} answered: {problem}"
        self._run.report(lambda: Retrying(record_id=record.id, reason=reason, wait_seconds=0))
        self._run.capture.notice(f"Trying {record.model} again {reason}")

    async def _wait_to_retry(self, sent: Sent, problem: str, tries: int) -> None:
        """Raises the problem if there is to be no further try."""
        record = sent.entry.record
        if tries > self._run.agent.file.retries or not may_pass(record, sent.headers):
            raise MellowError(problem)
        if (wait := wait_before_retry(sent.headers, tries)) > LONGEST_WAIT_SECONDS:
            raise MellowError(
                f"{problem.rstrip('.')}. {record.provider} asks for a wait of {wait:,.0f} s, and "
                f"Mellow waits at most {LONGEST_WAIT_SECONDS} s. Try again later."
            )
        self._run.report(lambda: Retrying(record_id=record.id, reason=problem, wait_seconds=wait))
        capture = self._run.capture
        capture.notice(f"Trying {record.model} again in {wait:.1f} s: {capture.quoted(problem)}")
        await asyncio.sleep(wait)

"""Tries one model: a small request, then streaming, then a tool call and its continuation."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass

from mellow.base import jsontext
from mellow.base.text import one_line, plural
from mellow.base.units import format_duration
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.http.sender import Sent
from mellow.capture.providers import Provider
from mellow.dialects.adjustments import (
    adjusted,
    adjustment_after,
    adjustments_for_host,
    token_limit_for_host,
)
from mellow.dialects.conversation import Conversation, Message, Text, ToolResult, ToolSpec
from mellow.dialects.registry import hit_token_limit
from mellow.doctor.check import Check
from mellow.doctor.context import NEEDS_SETTINGS, CheckContext
from mellow.runtime.tools.http_tools import USER_AGENT

_SILENCE_SECONDS = 120
"""A local model may have to be loaded first."""
SECONDS = 4 * _SILENCE_SECONDS
MOST_TOKENS = 200

_UNITS = "7319"
_SKU = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
_TOOL = ToolSpec("get_stock", "Units in stock for a SKU", _SKU)
_ADVICE_BY_STATUS = {
    401: "Put a valid key in the provider's variable.",
    402: "Add credit to the account.",
    403: "Use a key that may call this model.",
    404: "Check the model's name, and the provider's base_url and api.",
    429: "Wait, or check the account's quota.",
}


async def check_model(context: CheckContext) -> AsyncGenerator[Check, None]:
    """Probe one model, if the user asked for that. The stages stop at the first failure."""
    if not context.options.probe:
        advice = "Try it with `mellow doctor --probe`."
        yield Check("request", "not tried", "no model was asked anything.", advice)
        return
    probe = await _choose_probe(context)
    if isinstance(probe, Check):
        yield probe
        return
    plan = f"up to 4 requests of at most {MOST_TOKENS} tokens each"
    if not probe.provider.origin.is_local:
        plan += ", which may cost a little"
    yield Check("model", "ok", f"Using {probe.provider.name}/{probe.model}: {plan}.")
    failed = None
    stages = {"request": probe.request, "streaming": probe.streaming, "tools": probe.tools}
    for stage, attempt in stages.items():
        if failed:
            yield Check(stage, "not tried", f"the {failed} stage failed.")
            continue
        check = await attempt()
        if check.state == "failed":
            failed = stage
        yield check


async def _choose_probe(context: CheckContext) -> "_Probe | Check":
    """The probe of the best model to try, or the check that says why there is none.

    A local model comes first. A hosted one costs money, so it is chosen only if the user has named
    it, here or in an agent.
    """
    if context.settings is None:
        return Check("request", "not tried", NEEDS_SETTINGS)
    advice = "Name one with `--model PROVIDER/MODEL`."
    if context.options.model:
        name, _, model = context.options.model.partition("/")
        listing = await context.listing_named(name)
        if listing:
            return _Probe(context, listing.provider, model)
        return Check("model", "failed", f"There is no provider {name}.", advice)
    listings = {one.provider.name: one for one in await context.listings() if not one.problem}
    probes = []
    for agent in context.agents:
        name, _, model = agent.file.model.partition("/")
        if name in listings:
            probes.append(_Probe(context, listings[name].provider, model))
    for listing in listings.values():
        if listing.provider.origin.is_local:
            probes += [_Probe(context, listing.provider, model) for model in listing.chat_models]
    if not probes:
        return Check("model", "failed", "There is no local model, and no agent's model.", advice)
    return min(probes, key=lambda probe: not probe.provider.origin.is_local)


@dataclass(frozen=True, slots=True)
class _Probe:
    """The three stages of trying one model."""

    context: CheckContext
    provider: Provider
    model: str

    async def request(self) -> Check:
        sent = await self._send([_user("Reply with one word: ready")], stream=False)
        if failed := _failed_check("request", sent):
            return failed
        detail = f"It answered in {format_duration(sent.entry.record.duration_us or 0)}"
        if self.context.key_of(self.provider):
            detail += f", given the key in {self.provider.key_variable}"
        return Check("request", "ok", f"{detail}.", quoted=_reply_text(sent))

    async def streaming(self) -> Check:
        sent = await self._send([_user("Count from 1 to 10.")])
        if failed := _failed_check("streaming", sent):
            return failed
        record = sent.entry.record
        events = len(sent.entry.content.event_times_ms)
        if events < 2:
            advice = "Turn off buffering in any proxy before the provider."
            return Check("streaming", "warning", "The answer came whole, not as a stream.", advice)
        detail = f"{plural(events, 'event')} and a proper end"
        if record.first_token_us:
            detail += f", the first token after {format_duration(record.first_token_us)}"
        return Check("streaming", "ok", f"{detail}.")

    async def tools(self) -> Check:
        question = _user("How many units of AB-100 are in stock? Use get_stock.")
        sent = await self._send([question], [_TOOL])
        if failed := _failed_check("tools", sent):
            return failed
        advice = "Use a model, and a chat template, that is made for tools."
        asked = sent.reply.message if sent.reply else Message("assistant", ())
        calls = asked.tool_calls
        if not calls:
            detail = "It was offered a tool, and called none."
            return Check("tools", "warning", detail, advice, _reply_text(sent))
        if any(call.name != _TOOL.name or not call.parsed_arguments() for call in calls):
            return Check("tools", "warning", "Its tool call is not valid.", advice, str(calls[0]))
        results = [ToolResult(call.id, f'{{"units":{_UNITS}}}', call.name) for call in calls]
        sent = await self._send([question, asked, Message("tool", results)], [_TOOL])
        if failed := _failed_check("tools", sent):
            return failed
        if not sent.reply or _UNITS not in sent.reply.message.text.replace(",", ""):
            ignored = "It called the tool, but its answer does not use the result."
            return Check("tools", "warning", ignored, advice, _reply_text(sent))
        return Check("tools", "ok", "It called the tool, and answered from the result.")

    async def _send(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), *, stream: bool = True
    ) -> Sent:
        """Send a conversation as an agent would, with the adjustments that the server asks for."""
        host = self.provider.origin.host
        limit = token_limit_for_host(host, MOST_TOKENS)
        conversation = Conversation(self.model, messages, tools, limit)
        conversation = adjusted(conversation, adjustments_for_host(host))
        while True:
            sent = await self._post(conversation, stream)
            adjustment = adjustment_after(conversation, sent.entry.record.error or "")
            if adjustment is None:
                return sent
            conversation = adjustment.apply(conversation)

    async def _post(self, conversation: Conversation, stream: bool) -> Sent:
        provider = self.provider.for_chat()
        api = provider.chat_api
        write = api.write_request if stream else api.write_unstreamed_request
        body = write(conversation)
        headers = [USER_AGENT, ("Content-Type", "application/json")]
        headers += provider.own_headers(self.context.key_of(provider))
        request = Request(
            "POST", provider.url_for(api.path), headers, jsontext.dumps(body).encode()
        )
        return await self.context.sender.send(
            Context("system"), request, provider=provider.name, timeout=_SILENCE_SECONDS
        )


def _failed_check(stage: str, sent: Sent) -> Check | None:
    """The check for a call that went wrong, or None if the model answered."""
    record = sent.entry.record
    reply = sent.reply
    if record.status is None:
        return Check(stage, "failed", record.error or "", "Look at the provider's reach, above.")
    is_at_limit = hit_token_limit(record)
    if record.error and not is_at_limit:
        advice = _ADVICE_BY_STATUS.get(
            record.status, "Look at the provider's log, or try another --model."
        )
        what = "The answer broke off" if record.status < 300 else "It refused"
        return Check(stage, "failed", f"{what} (HTTP {record.status}).", advice, record.error)
    if reply and (reply.message.text or reply.message.tool_calls):
        return None
    if is_at_limit:
        spent = f"It spent all {MOST_TOKENS} tokens before any answer, as reasoning models do."
        return Check(stage, "warning", spent, "Try another --model.")
    return Check(stage, "failed", "It did not answer as a model would.", _ADVICE_BY_STATUS[404])


def _user(text: str) -> Message:
    return Message("user", [Text(text)])


def _reply_text(sent: Sent) -> str | None:
    if not sent.reply:
        return None
    return one_line(sent.reply.message.text, 100) or None

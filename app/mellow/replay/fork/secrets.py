"""Puts the secrets back into recorded text before a model or a tool gets it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from mellow.base import jsontext
from mellow.base.addresses import Origin, origin_of
from mellow.base.records import Entry
from mellow.capture.masking import LEFT_OUT, TOKEN, MissingSecret, Restorer, put_back
from mellow.dialects.conversation import Attachment, Message, Part, Reasoning, ToolCall
from mellow.replay.fork.point import request_text, response_text

# Ends the error for a missing secret, after the other ways to supply it and an "or".
_TYPE_IT_ADVICE = "type it when asked on a terminal"


class ForkSecrets:
    """Unmasks recorded text for the server that a fork will call.

    A secret is looked up only if the recorded `calls` show that this server has seen it. Any method
    may ask the user for a value, or raise MissingSecret.
    """

    def __init__(self, restorer: Restorer, calls: Iterable[Entry], destination: Origin) -> None:
        self._restorer = restorer
        self._destination = destination
        self._seen_by_destination: set[str] = set()
        in_requests: set[str] = set()
        real_masks: set[str] = set()
        for call in calls:
            masks = {mask.token for mask in call.content.masks if mask.place == "body"}
            real_masks |= masks
            in_requests.update(TOKEN.findall(request_text(call)))
            if origin_of(call.record.url or "") == destination:
                self._seen_by_destination.update(masks, TOKEN.findall(response_text(call)))
        # These only look like masks: they were sent as they stand.
        self._literal = in_requests - real_masks

    async def text(self, text: str, place: str) -> str:
        secrets = {}
        for token in self._masks_in(text):
            secrets[token] = await self._secret(token, place) or LEFT_OUT
        return put_back(text, secrets)

    async def value(self, value: Any, place: str) -> Any:
        return jsontext.loads(await self.text(jsontext.dumps(value), place))

    async def message(self, message: Message, place: str) -> Message:
        # Providers refuse altered reasoning, and can do without it.
        kept = [part for part in message.parts if not self._is_lost_reasoning(part)]
        return Message(message.role, [await self._part(part, place) for part in kept])

    async def require_for(self, call: ToolCall) -> None:
        """Raises MissingSecret unless every secret in a call's arguments has a value."""
        place = f"the arguments of {call.name}"
        for token in self._masks_in(call.arguments):
            if not await self._secret(token, place):
                raise MissingSecret(
                    f"{token} in {place} needs its value. Type it, or give the call's result."
                )

    async def _part(self, part: Part, place: str) -> Part:
        if isinstance(part, Attachment):
            return replace(part, block=await self.value(part.block, place))
        if isinstance(part, ToolCall | Reasoning):
            part = replace(part, extra=await self.value(part.extra, place))
        if isinstance(part, ToolCall):
            return replace(part, arguments=await self.text(part.arguments, place))
        return replace(part, text=await self.text(part.text, place))

    def _is_lost_reasoning(self, part: Part) -> bool:
        if not isinstance(part, Reasoning):
            return False
        return not all(map(self._look_up, self._masks_in(repr(part))))

    def _masks_in(self, text: str) -> list[str]:
        return [token for token in dict.fromkeys(TOKEN.findall(text)) if token not in self._literal]

    def _look_up(self, token: str) -> str | None:
        return self._restorer.look_up(token, only_given=token not in self._seen_by_destination)

    async def _secret(self, token: str, place: str) -> str:
        if token in self._seen_by_destination:
            return await self._restorer.secret(token, place, _TYPE_IT_ADVICE)
        problem = (
            f"{token} in {place} stands for a secret that {self._destination} has not been sent."
        )
        advice = f"To send it there, write it in your message, or {_TYPE_IT_ADVICE}."
        return self._look_up(token) or await self._restorer.ask(token, problem, advice)

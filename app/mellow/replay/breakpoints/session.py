"""The user's side of breakpoints: setting them, and deciding on what they hold."""

import asyncio
import re
from collections.abc import Callable, Sequence

from mellow.base import jsontext
from mellow.base.addresses import origin_of
from mellow.base.errors import UsageError
from mellow.capture.events import Breakpoint, Bridge
from mellow.capture.exchange import Request
from mellow.dialects.editing import NO_CALLS_HERE
from mellow.dialects.errors import error_document
from mellow.replay.breakpoints.matching import checked
from mellow.replay.breakpoints.messages import TOPIC, Decision, Held, WholeResponse
from mellow.replay.breakpoints.responses import ResponseDraft, ResponseFields
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.fields.field import Field
from mellow.replay.pingmate.fields.listing import content_fields
from mellow.replay.pingmate.unmasking import masks_in_use

TIMEOUT = "timeout"
FAILURES = {
    "429": "Rate limited, with Retry-After: 1",
    "500": "A server error",
    "503": "Overloaded",
    TIMEOUT: "Silence, until the client gives up",
}


class BreakpointSession:
    """One user's breakpoints, and the exchanges that they hold in any process."""

    def __init__(self, bridge: Bridge) -> None:
        self.holds: list[Hold] = []
        self._bridge = bridge
        self._changed = asyncio.Event()

    @property
    def breakpoints(self) -> list[Breakpoint]:
        return self._bridge.breakpoints.get(self._bridge.me, [])

    @property
    def waiting(self) -> list["Hold"]:
        """The holds that are not decided yet."""
        return [hold for hold in self.holds if not hold.decision.done()]

    def add(self, breakpoint: Breakpoint) -> None:
        self._set(list(dict.fromkeys([*self.breakpoints, checked(breakpoint)])))

    def remove(self, breakpoint: Breakpoint) -> None:
        self._set([other for other in self.breakpoints if other != breakpoint])
        for hold in self.holds:
            if hold.held.breakpoint == breakpoint:
                hold.release_unchanged()

    async def changed(self) -> None:
        """Returns once a hold or a breakpoint has come or gone since the last call."""
        await self._changed.wait()
        self._changed.clear()

    async def until(self, is_reached: Callable[[], bool]) -> None:
        while not is_reached():
            await self.changed()

    async def attend(self) -> None:
        """Receives holds until it is cancelled. Any that are left then go on unchanged."""
        try:
            await self._bridge.respond(TOPIC, self._receive)
        finally:
            self._bridge.set_breakpoints([])

    def _set(self, breakpoints: list[Breakpoint]) -> None:
        self._bridge.set_breakpoints(breakpoints)
        self._changed.set()

    async def _receive(self, question: str) -> str | None:
        """Holds one exchange until it is decided. Returns the decision as JSON."""
        hold = Hold(Held.model_validate_json(question))
        if hold.held.breakpoint not in self.breakpoints:
            return None
        self.holds.append(hold)
        try:
            self._changed.set()
            return (await hold.decision).model_dump_json()
        finally:
            self.holds.remove(hold)
            self._changed.set()


class Hold:
    """One held request or response, and the user's edits to it until they decide."""

    def __init__(self, held: Held) -> None:
        self.held = held
        self.decision: asyncio.Future[Decision] = asyncio.get_running_loop().create_future()
        """Cancelled if the program stops waiting."""
        self._response_fields = ResponseFields(held.entry)
        self._unedited: Draft
        if held.response:
            self._unedited = self._response_fields.held_draft(held.response)
        else:
            self._unedited = Draft.of(held.entry)
        self.draft = self._unedited

    def __str__(self) -> str:
        return f"{self.held.breakpoint.side}: {self.held.record.summary}"

    @property
    def is_answer(self) -> bool:
        """Whether the draft is a response."""
        return isinstance(self.draft, ResponseDraft)

    @property
    def ending(self) -> str:
        """How the hold ended, in words."""
        if self.decision.cancelled():
            return "the program stopped waiting"
        return self.decision.result().verb

    def fields(self, *, unedited: bool = False) -> list[Field]:
        draft = self._unedited if unedited else self.draft
        if isinstance(draft, ResponseDraft):
            return list(self._response_fields.fields(draft))
        return content_fields(draft)

    def write(self, field: Field, text: str) -> None:
        self.change(lambda draft: field.write(draft, text))

    def change(self, edit: Callable[[Draft], Draft]) -> None:
        """Applies an edit to the draft. Raises UsageError if the result could not be sent."""
        changed = edit(self.draft)
        if not self.is_answer:
            changed = changed.keeping_literal(*changed.references())
            url = changed.with_url(changed.url).url  # Raises if it is not a URL.
            if origin_of(url) != origin_of(self._unedited.url):
                raise UsageError("A held request stays with its server. PingMate sends elsewhere.")
            masks_in_use(changed)  # Raises if a secret was moved to where it may not go.
        self.draft = changed

    def answer(self, text: str, calls: Sequence[str] = ()) -> None:
        """Starts a new answer by hand. From here on, a held request will not be sent."""
        blank = self._response_fields.blank_draft()
        if not self.is_answer:
            self._unedited = blank
        self.draft = blank
        self.write(next(field for field in self.fields() if field.key == "text"), text)
        for call in calls:
            last = self.fields()[-1]
            if last.key == "text":
                raise UsageError(NO_CALLS_HERE)
            self.write(last, call)

    def release(self) -> None:
        """Lets the exchange go on, with the edits."""
        draft = self.draft
        is_by_hand = self.is_answer and self.held.response is None
        if draft == self._unedited and not is_by_hand:
            self._decide(Decision())
        elif isinstance(draft, ResponseDraft):
            response = WholeResponse(status=draft.status, headers=draft.headers, body=draft.body)
            self._decide(Decision(verb="answered" if is_by_hand else "edited", response=response))
        else:
            request = Request(draft.method, draft.url, draft.headers, draft.body)
            self._decide(Decision(verb="edited", request=request))

    def fail(self, failure: str) -> None:
        """Gives the program an error instead. `failure` is TIMEOUT or a status."""
        if failure == TIMEOUT:
            self._decide(Decision(verb="timed out"))
            return
        status = int(failure)
        headers = [("Content-Type", "application/json")]
        if status == 429:
            headers.append(("Retry-After", "1"))
        body = jsontext.dumps(error_document(status, "Failed at a Mellow breakpoint.")).encode()
        response = WholeResponse(status=status, headers=headers, body=body)
        self._decide(Decision(verb="failed", response=response))

    def release_unchanged(self) -> None:
        """Lets the exchange go on, without the edits."""
        self._decide(Decision())

    def _decide(self, decision: Decision) -> None:
        if not self.decision.done():
            self.decision.set_result(decision)


def checked_failure(typed: str) -> str:
    """A failure as `Hold.fail` takes it. Raises UsageError for anything else."""
    failure = typed.strip().lower()
    if not re.fullmatch(f"[45][0-9][0-9]|{TIMEOUT}", failure):
        raise UsageError(f"A failure is a status from 400 to 599, or {TIMEOUT}.")
    return failure

"""One held request or response, as the user works on it."""

import asyncio
import re
from collections.abc import Callable, Sequence

from mellow import jsontext
from mellow.addresses import origin_of
from mellow.breakpoints.answering import Answering
from mellow.breakpoints.held import Held, Ruling, WholeResponse
from mellow.breakpoints.replies import NO_CALLS_HERE
from mellow.capture.exchange import Request
from mellow.errors import UsageError
from mellow.pingmate.draft import Draft
from mellow.pingmate.fields.field import Field
from mellow.pingmate.fields.listing import content_fields
from mellow.pingmate.unmasking import masks_in_use

TIMEOUT = "timeout"
FAILURES = {
    "429": "Rate limited, with Retry-After: 1",
    "500": "A server error",
    "503": "Overloaded",
    TIMEOUT: "Silence, until the client gives up",
}


def checked_failure(typed: str) -> str:
    if not re.fullmatch(f"[45][0-9][0-9]|{TIMEOUT}", failure := typed.strip().lower()):
        raise UsageError(f"A failure is a status from 400 to 599, or {TIMEOUT}.")
    return failure


class Hold:
    def __init__(self, held: Held) -> None:
        self.held = held
        self.ruling: asyncio.Future[Ruling] = asyncio.get_running_loop().create_future()
        """Cancelled if the program stops waiting."""
        self.is_answer = held.response is not None
        """Whether the draft is a response."""
        self._answering = Answering(held.entry)
        self._first = (
            self._answering.held_draft(held.response) if held.response else Draft.of(held.entry)
        )
        self.draft = self._first

    def __str__(self) -> str:
        return f"{self.held.breakpoint.side}: {self.held.record.summary}"

    @property
    def ending(self) -> str:
        return (
            "the program stopped waiting" if self.ruling.cancelled() else self.ruling.result().verb
        )

    def fields(self, *, unedited: bool = False) -> list[Field]:
        draft = self._first if unedited else self.draft
        return list(self._answering.fields(draft)) if self.is_answer else content_fields(draft)

    def write(self, field: Field, text: str) -> None:
        self.change(lambda draft: field.write(draft, text))

    def change(self, edit: Callable[[Draft], Draft]) -> None:
        """Raises UsageError for a change that could not be carried out."""
        changed = edit(self.draft)
        if not self.is_answer:
            changed = changed.keeping_literal(*changed.references())
            if origin_of(changed.with_url(changed.url).url) != origin_of(self._first.url):
                raise UsageError("A held request stays with its server. PingMate sends elsewhere.")
            masks_in_use(changed)
        self.draft = changed

    def answer(self, text: str, calls: Sequence[str] = ()) -> None:
        """Begins the answer anew. From here on a held request is not sent."""
        self.draft = self._answering.empty_draft()
        self._first = self._first if self.is_answer else self.draft
        self.is_answer = True
        self.write(next(field for field in self.fields() if field.key == "text"), text)
        for call in calls:
            if (last := self.fields()[-1]).key == "text":
                raise UsageError(NO_CALLS_HERE)
            self.write(last, call)

    def release(self) -> None:
        draft, is_by_hand = self.draft, self.is_answer and self.held.response is None
        if draft == self._first and not is_by_hand:
            self._rule(Ruling())
        elif self.is_answer:
            answer = WholeResponse(status=int(draft.method), headers=draft.headers, body=draft.body)
            self._rule(Ruling(verb="answered" if is_by_hand else "edited", response=answer))
        else:
            request = Request(draft.method, draft.url, draft.headers, draft.body)
            self._rule(Ruling(verb="edited", request=request))

    def fail(self, failure: str) -> None:
        """`failure` is TIMEOUT or a status."""
        if failure == TIMEOUT:
            self._rule(Ruling(verb="timed out"))
            return
        status, message = int(failure), "Failed at a Mellow breakpoint."
        headers = [("Content-Type", "application/json")] + [("Retry-After", "1")] * (status == 429)
        kind = "rate_limit_error" if status == 429 else "api_error"
        error = {"type": "error", "error": {"type": kind, "code": status, "message": message}}
        response = WholeResponse(
            status=status, headers=headers, body=jsontext.dumps(error).encode()
        )
        self._rule(Ruling(verb="failed", response=response))

    def let_go(self) -> None:
        """Unchanged, whatever was edited."""
        self._rule(Ruling())

    def _rule(self, ruling: Ruling) -> None:
        if not self.ruling.done():
            self.ruling.set_result(ruling)

"""All that a producer needs in order to be recorded."""

from contextlib import suppress

from mellow.base.records import WITHHELD, Kind, Role, header
from mellow.capture.bodies import BodyCopy
from mellow.capture.context import Context
from mellow.capture.events.bus import Bus, NullBus
from mellow.capture.events.types import Level, Notice
from mellow.capture.exchange import Exchange, Request
from mellow.capture.masking.masker import Masker
from mellow.capture.request import RequestCopy, RequestSplitter
from mellow.capture.step import Step
from mellow.capture.tap import Taps
from mellow.dialects.registry import dialect_for, needs_no_model


class Capture:
    def __init__(self, bus: Bus, masker: Masker) -> None:
        self.bus = bus
        self._masker = masker
        self.taps = Taps(bus)
        self._cutter = RequestSplitter()

    @classmethod
    def unrecorded(cls, masker: Masker) -> "Capture":
        """A capture that reads and masks as usual, but whose records go nowhere."""
        return cls(NullBus(), masker)

    def caught_up_masker(self) -> Masker:
        """Does the deferred recording of relayed traffic, then returns the masker.

        So the masker knows every secret that has passed before it masks anything else.
        """
        self.taps.catch_up()
        return self._masker

    def read(self, request: Request) -> RequestCopy:
        """Look into a request without recording it, as the gateway must before it can route."""
        copy = BodyCopy(header(request.headers, "content-encoding"))
        body = copy.feed(request.body)
        # A failure to understand a request never fails it.
        with suppress(Exception):
            dialect = dialect_for(request.method, request.url)
            # Paths that Mellow cannot read as a conversation may still name a model to route by.
            cut = self._cutter.cut(body, dialect) if body else None
            model = (cut and cut.model) or (dialect.model_in(request.url) if dialect else None)
            return RequestCopy(body, copy.gap, dialect, cut, model)
        return RequestCopy(body, copy.gap)

    async def exchange(
        self,
        context: Context,
        request: Request,
        *,
        provider: str | None = None,
        copy: RequestCopy | None = None,
        kind: Kind | None = None,
    ) -> Exchange:
        await self.bus.room()
        return self.exchange_at_once(context, request, copy or self.read(request), provider, kind)

    def exchange_at_once(
        self,
        context: Context,
        request: Request,
        copy: RequestCopy,
        provider: str | None = None,
        kind: Kind | None = None,
        began: int | None = None,
    ) -> Exchange:
        """For a caller that has waited for room on the bus, or is being cancelled and cannot."""
        # Any API may have a path that ends in /messages; a model call also names a model.
        if not copy.dialect or not (copy.model or provider or needs_no_model(request.url)):
            copy = RequestCopy(copy.body, copy.gap, None, None, copy.model if provider else None)
        kind = kind or ("model" if copy.dialect else "http")
        return Exchange(
            self.bus, self.caught_up_masker(), context, request, copy, provider, kind, began
        )

    async def step(
        self,
        context: Context,
        kind: Kind,
        label: str,
        given: str = "",
        tool: str | None = None,
        *,
        started_us: int | None = None,
        role: Role | None = None,
    ) -> Step:
        """`started_us` is for an activity that is recorded some time after it was seen."""
        await self.bus.room()
        return Step(
            self.bus, self.caught_up_masker(), context, kind, label, given, tool, started_us, role
        )

    def quoted(self, content: str) -> str:
        """Content for a notice or a log line, as far as the content policy allows."""
        return WITHHELD if self.bus.withholds_content() else content

    def notice(self, text: str, level: Level = "info") -> None:
        self.bus.publish(Notice(self.caught_up_masker().text(text), level))

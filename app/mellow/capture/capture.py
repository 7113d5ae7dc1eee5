"""The entry point for recording: starts exchanges and steps, and publishes notices."""

from contextlib import suppress

from mellow.base.records import WITHHELD, Headers, Kind, Role, header
from mellow.capture.bodies import BodyCopy
from mellow.capture.context import Context
from mellow.capture.events import Bus, Level, Notice, NullBus
from mellow.capture.exchange import Exchange, Request
from mellow.capture.masking import Masker
from mellow.capture.request import RequestCopy, RequestSplitter
from mellow.capture.step import Step
from mellow.capture.tap import Taps
from mellow.dialects.registry import dialect_for, needs_no_model


class Capture:
    """Starts recorded activities. What they publish on the bus is already masked."""

    def __init__(self, bus: Bus, masker: Masker) -> None:
        self.bus = bus
        self._masker = masker
        self.taps = Taps(bus)
        self._splitter = RequestSplitter()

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
        """Decodes and parses a request without recording it, as the gateway must to route it."""
        copy = BodyCopy(header(request.headers, "content-encoding"))
        body = copy.feed(request.body)
        gap = copy.gap or request.gap
        # A failure to understand a request never fails it.
        with suppress(Exception):
            dialect = dialect_for(request.method, request.url)
            # Paths that Mellow cannot read as a conversation may still name a model to route by.
            split = self._splitter.split(body, dialect) if body else None
            model = split.model if split else None
            if dialect and not model:
                model = dialect.model_in(request.url)
            return RequestCopy(body, gap, dialect, split, model)
        return RequestCopy(body, gap)

    async def exchange(
        self,
        context: Context,
        request: Request,
        *,
        provider: str | None = None,
        copy: RequestCopy | None = None,
        kind: Kind | None = None,
    ) -> Exchange:
        """Starts recording an HTTP exchange, once the recorder can take more."""
        await self.bus.wait_for_capacity()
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
        """Starts an exchange without waiting for the recorder.

        For a caller that has waited already, or is being cancelled and cannot.
        """
        # Any API may have a path that ends in /messages; a model call also names a model.
        if not copy.dialect or not (copy.model or provider or needs_no_model(request.url)):
            copy = RequestCopy(copy.body, copy.gap, model=copy.model if provider else None)
        if kind is None:
            kind = "model" if copy.dialect else "http"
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
        details: Headers = (),
    ) -> Step:
        """Starts recording an activity that is not an HTTP exchange.

        `label` says what it is about, and `given` is its input. `started_us` is for an activity
        that is recorded some time after it was seen. `details` are kept as the input's headers,
        and must be masked already.
        """
        await self.bus.wait_for_capacity()
        masker = self.caught_up_masker()
        return Step(self.bus, masker, context, kind, label, given, tool, started_us, role, details)

    def quoted(self, content: str) -> str:
        """Content for a notice or a log line, or a placeholder if the policy withholds it."""
        return WITHHELD if self.bus.withholds_content() else content

    def notice(self, text: str, level: Level = "info") -> None:
        """Publishes a masked line for the live log."""
        self.bus.publish(Notice(self.caught_up_masker().text(text), level))

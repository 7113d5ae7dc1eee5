"""The entry point for recording: starts exchanges and steps, and publishes notices."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from mellow.base.records import WITHHELD, Headers, Kind, Mask, Role, header
from mellow.capture.bodies import BodyCopy
from mellow.capture.context import Context
from mellow.capture.events import Bus, Level, Notice, NullBus
from mellow.capture.exchange import Exchange, Request
from mellow.capture.masking import Masker, MaskerState
from mellow.capture.request import RequestCopy, RequestSplitter, mask_request, model_at_either_end
from mellow.capture.step import Step
from mellow.capture.tap import Tap, Taps
from mellow.capture.worker import Steps, run_steps
from mellow.dialects.registry import dialect_for, needs_no_model

_LONGEST_READ_IN_PLACE = 4 * 2**20
_SKIMMED_BYTES = 512 * 2**10
_worker_splitter = RequestSplitter()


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

        So the masker knows every secret that has passed before it masks anything else. That
        blocks while the worker has a large body, so the relay itself never calls this.
        """
        self.taps.catch_up()
        return self._masker

    def masker_for_reply(self) -> Masker:
        """The masker as it is, for a text that only goes back to the client that caused it."""
        self.taps.keep_up()
        return self._masker

    async def wait_for_room(self) -> None:
        """Waits while the recorder is too far behind to take another relayed call."""
        await self.bus.wait_for_capacity()
        if not self.taps.has_room(0):
            await self.taps.wait_for_room()

    def read(self, request: Request) -> RequestCopy:
        """Decodes and parses a request without recording it."""
        return _read(request, self._splitter)

    def skim(self, request: Request) -> RequestCopy:
        """Like `read`, but of a large request it takes only what the gateway needs to route it."""
        start = request.body
        end = start[-_SKIMMED_BYTES:] if len(start) > _LONGEST_READ_IN_PLACE else b""
        if encoding := header(request.headers, "content-encoding"):
            decoded = BodyCopy(encoding, _LONGEST_READ_IN_PLACE + 1)
            start = decoded.feed(start)
            end = b""
            request = Request(request.method, request.url, (), start, decoded.gap or request.gap)
        if len(start) <= _LONGEST_READ_IN_PLACE:
            return _read(request, self._splitter)
        dialect = dialect_for(request.method, request.url)
        model = model_at_either_end(start[:_SKIMMED_BYTES], end, dialect)
        if dialect and not model:
            model = dialect.model_in(request.url)
        return RequestCopy(b"", None, dialect, model=model, is_skimmed=True)

    async def model_of_large(self, request: Request) -> str | None:
        """The model in a request where `skim` found none."""
        if found := await self.taps.worker.run(_model_in_worker, request):
            return found[0]
        return self.read(request).model

    def tap(
        self,
        request: Request,
        start: Callable[[RequestCopy, int], Exchange],
        copy: RequestCopy | None = None,
        provider: str | None = None,
    ) -> Tap:
        """Records a relayed call a moment later. `start` is then given its copy and start time."""

        def open_exchange(began: int) -> Steps[Exchange]:
            read = copy or self.skim(request)
            if read.is_large:
                read = yield from self._masking_large(request, read, provider)
            return start(read, began)

        return Tap(self.taps, open_exchange, len(request.body))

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
        await self.taps.settle()
        copy = copy or self.skim(request)
        if copy.is_large:
            copy = await run_steps(self._masking_large(request, copy, provider))
        return self.exchange_at_once(context, request, copy, provider, kind)

    def _masking_large(
        self, request: Request, copy: RequestCopy, provider: str | None
    ) -> Steps[RequestCopy]:
        """Has the worker mask a request. If that fails, the exchange will mask it in place."""
        job = self.taps.worker.submit(
            _mask_in_worker, request, copy, provider, self._masker.state()
        )
        yield job
        result = job.result()
        if not result:
            return self.read(request) if copy.is_skimmed else copy
        done, is_unchanged, masks_of_slices, state = result
        assert done.masked
        self._masker.learn(state)
        if is_unchanged:
            done.masked.payload.body = request.body
        if copy.split and done.masked.pieces:
            # The next request will resend these messages.
            parts = zip(copy.split.slices, done.masked.pieces, masks_of_slices, strict=True)
            for part, piece, masks in parts:
                if part.piece is None:
                    part.piece = piece
                    part.masks = masks
        return done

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
        copy = _as_recorded(request, copy, provider)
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
        await self.taps.settle()
        masker = self.caught_up_masker()
        return Step(self.bus, masker, context, kind, label, given, tool, started_us, role, details)

    def quoted(self, content: str) -> str:
        """Content for a notice or a log line, or a placeholder if the policy withholds it."""
        return WITHHELD if self.bus.withholds_content() else content

    def notice(self, text: str, level: Level = "info") -> None:
        """Publishes a masked line for the live log."""
        self.taps.in_order(lambda: self.bus.publish(Notice(self._masker.text(text), level)))


def _read(request: Request, splitter: RequestSplitter) -> RequestCopy:
    copy = BodyCopy(header(request.headers, "content-encoding"))
    body = copy.feed(request.body)
    gap = copy.gap or request.gap
    # A failure to understand a request never fails it.
    with suppress(Exception):
        dialect = dialect_for(request.method, request.url)
        # Paths that Mellow cannot read as a conversation may still name a model to route by.
        split = splitter.split(body, dialect) if body else None
        model = split.model if split else None
        if dialect and not model:
            model = dialect.model_in(request.url)
        return RequestCopy(body, gap, dialect, split, model)
    return RequestCopy(body, gap)


def _as_recorded(request: Request, copy: RequestCopy, provider: str | None) -> RequestCopy:
    """The copy without its dialect and its slices, unless it is a model call."""
    # Any API may have a path that ends in /messages; a model call also names a model.
    if copy.dialect and (copy.model or provider or needs_no_model(request.url)):
        return copy
    model = copy.model if provider else None
    return RequestCopy(copy.body, copy.gap, model=model, masked=copy.masked)


def _mask_in_worker(
    request: Request, copy: RequestCopy, provider: str | None, state: MaskerState
) -> tuple[RequestCopy, bool, list[Sequence[Mask]], MaskerState]:
    """Returns a copy that holds only the masked request, and what `_masking_large` unpacks.

    A body that masking has not changed is left out, since the caller has it.
    """
    if copy.is_skimmed:
        copy = _read(request, _worker_splitter)
    copy = _as_recorded(request, copy, provider)
    masker = Masker.from_state(state)
    masked = mask_request(masker, request.url, request.headers, copy)
    is_unchanged = masked.payload.body == request.body
    if is_unchanged:
        masked.payload.body = b""
    masks = [part.masks for part in copy.split.slices] if copy.split else []
    return replace(copy, body=b"", split=None, masked=masked), is_unchanged, masks, masker.state()


def _model_in_worker(request: Request) -> tuple[str | None]:
    return (_read(request, _worker_splitter).model,)

"""Installs breakpoints in a process's HTTP traffic."""

from contextlib import AbstractAsyncContextManager

from mellow.capture.capture import Capture
from mellow.capture.events import Bridge
from mellow.capture.exchange import Exchange, Request
from mellow.capture.http.transport import Fetch, Response, SendHook
from mellow.store.read.reader import LogReader


def breakpoint_hook(capture: Capture, bridge: Bridge, log: LogReader) -> SendHook:
    """A hook that sends exchanges through the breakpoints. With none set, it does nothing."""

    def send_hook(
        exchange: Exchange, request: Request, fetch: Fetch
    ) -> AbstractAsyncContextManager[Response] | None:
        # What PingMate sends is not held: the user has just edited it.
        if not bridge.breakpoints or exchange.record.source == "pingmate":
            return None
        from mellow.replay.breakpoints.interceptor import Interceptor

        return Interceptor(capture, bridge, log, exchange).response(request, fetch)

    return send_hook

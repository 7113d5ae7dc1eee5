"""Runs observers on masked copies of payloads, so that none can fail or delay a run."""

import asyncio
import contextvars
import inspect
import logging
import traceback
from collections import deque
from collections.abc import Awaitable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from mellow.base import jsontext
from mellow.base.records import WITHHELD
from mellow.base.text import plural, visible, visible_lines
from mellow.capture.capture import Capture
from mellow.capture.masking import Masker
from mellow.dialects.conversation import Message
from mellow.plugins.hooks import Hook, P
from mellow.plugins.payloads import RequirementResult

BACKLOG_LIMIT = 1000
DRAIN_SECONDS = 5.0

_log = logging.getLogger("mellow.plugins")

T = TypeVar("T")

_CONTENT_FIELDS = ("prompt", "repair_feedback", "response", "error", "answer", "feedback", "result")


class _Backlog:
    """One async observer's calls, awaited in order. It exists only while there are some."""

    def __init__(self, capture: Capture, observer: Hook[Any]) -> None:
        self._capture = capture
        self._observer = observer
        self._calls: deque[Awaitable[object]] = deque()
        self._missed = 0
        # An empty context: the worker serves all runs, so it must not inherit one's scoped hooks.
        self.worker = asyncio.create_task(self._work(), context=contextvars.Context())
        self.worker.add_done_callback(self._on_worker_done)

    def add(self, call: Awaitable[object]) -> None:
        self._calls.append(call)
        if len(self._calls) > BACKLOG_LIMIT:
            self._drop_oldest()

    async def _work(self) -> None:
        while self._calls:
            try:
                await self._calls.popleft()
            except (Exception, SystemExit) as error:
                _report_failure(self._capture, self._observer, error)

    def _drop_oldest(self) -> None:
        self._missed += 1
        call = self._calls.popleft()
        if inspect.iscoroutine(call):
            call.close()

    def _on_worker_done(self, _: object) -> None:
        key = (self._capture, self._observer)
        if _backlogs.get(key) is self:
            del _backlogs[key]
        if self.worker.cancelled():
            self._missed += 1
        while self._calls:
            self._drop_oldest()
        if self._missed:
            missed = plural(self._missed, "call")
            _warn(self._capture, f"The observer {self._observer.name} fell behind: {missed} lost.")


_backlogs: dict[tuple[Capture, Hook[Any]], _Backlog] = {}


def notify(capture: Capture, observer: Hook[P], payload: P) -> None:
    """Calls an observer. An async one is queued, and a failure only gives a warning."""
    try:
        call = observer(payload)
    except (Exception, SystemExit) as error:
        _report_failure(capture, observer, error)
        return
    if inspect.isawaitable(call):
        backlog = _backlogs.get((capture, observer))
        if backlog is None or backlog.worker.done():
            backlog = _Backlog(capture, observer)
            _backlogs[capture, observer] = backlog
        backlog.add(call)


async def drain(capture: Capture) -> None:
    """Lets async observers finish before the process ends. One that hangs is cancelled."""
    workers = [
        backlog.worker for (owner, _), backlog in tuple(_backlogs.items()) if owner is capture
    ]
    if not workers:
        return
    try:
        await asyncio.wait(workers, timeout=DRAIN_SECONDS)
    finally:
        for worker in workers:
            worker.cancel()
    await asyncio.wait(workers, timeout=DRAIN_SECONDS)


def describe(error: BaseException) -> str:
    """An exception's type and message."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _report_failure(capture: Capture, observer: Hook[Any], error: BaseException) -> None:
    reason = capture.quoted(describe(error))
    _warn(capture, f"The observer {observer.name} failed and was skipped. {reason}")
    if _log.isEnabledFor(logging.DEBUG):
        details = capture.quoted("".join(traceback.format_exception(error)))
        _log.debug(visible_lines(capture.caught_up_masker().text(details)))


def _warn(capture: Capture, text: str) -> None:
    _log.warning(visible(capture.caught_up_masker().text(text)))
    capture.notice(text, "warning")


def masked(value: T, masker: Masker) -> T:
    """A deep copy of a payload, or of a value in one, with its secrets masked."""
    copy: Any = value
    if isinstance(value, str):
        copy = masker.text(value)
    elif isinstance(value, dict):
        # As one text, since a value may be a secret only because of the key before it.
        text = masker.text(jsontext.dumps(value))
        copy = jsontext.parse(text) or dict.fromkeys(map(masker.text, value), WITHHELD)
    elif isinstance(value, Sequence):
        if value and isinstance(value[0], Message):
            copy = _MaskedHistory(value, masker)
        else:
            copy = [masked(item, masker) for item in value]
    elif is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value)]
        copy = replace(value, **{name: masked(getattr(value, name), masker) for name in names})
    return copy  # type: ignore[no-any-return]


def without_content(payload: P) -> P:
    """A copy of the payload with its content withheld, for the `metadata` content policy."""
    changes: dict[str, Any] = {}
    for field in fields(payload):
        name = field.name
        value = getattr(payload, name)
        if name in _CONTENT_FIELDS and value:
            changes[name] = WITHHELD
        elif name == "requirements":
            changes[name] = [WITHHELD for _ in value]
        elif name in ("results", "failed"):
            changes[name] = [RequirementResult(WITHHELD, one.passed, WITHHELD) for one in value]
        elif name == "tool_calls":
            changes[name] = [replace(call, arguments="{}", extra={}) for call in value]
    return replace(payload, **changes)


class _MaskedHistory(Sequence[Message]):
    """Messages that are masked only when read. Masking all at each step would be quadratic."""

    def __init__(self, messages: Sequence[Message], masker: Masker) -> None:
        self._messages = tuple(messages)
        self._masker = masker

    def __len__(self) -> int:
        return len(self._messages)

    def __getitem__(self, index: Any) -> Any:
        return masked(self._messages[index], self._masker)

    def __repr__(self) -> str:
        return repr(list(self))

"""What the runtime calls: it loads the hooks of config.toml, and fires them at each step."""

import inspect
import logging
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import fields
from functools import lru_cache
from pathlib import Path
from typing import Any

from mellow.base.errors import MellowError, UsageError
from mellow.base.settings import SettingsFile
from mellow.base.units import now
from mellow.base.user_code import load_object
from mellow.capture.capture import Capture
from mellow.capture.events.types import Explained
from mellow.plugins.debug_lines import CATEGORIES, explain
from mellow.plugins.hooks import Block, Hook, P, flattened, hooks_for, registered
from mellow.plugins.observers import describe, drain, masked, notify, without_content

__all__ = ["Blocked", "configured", "drain", "fire"]


def configured(settings: SettingsFile) -> AbstractContextManager[None]:
    """Puts them in force for a `with` block.

    Raises UsageError if one cannot be loaded: it may be a guard, so the run must not go on.
    """
    return registered(_load(tuple(settings.current().plugins), settings.path))


@lru_cache(maxsize=8)
def _load(references: tuple[str, ...], path: Path) -> list[Hook[Any]]:
    hooks: list[Hook[Any]] = []
    for reference in references:
        try:
            hooks += flattened(load_object(reference, path))
        except (UsageError, TypeError) as error:
            raise UsageError(f"{path}: the plugin {reference} cannot be loaded. {error}") from None
    if hooks:
        _show_logging()
    return hooks


def _show_logging() -> None:
    """A command has no script of the user's in which to set `logging` up."""
    logger = logging.getLogger("mellow.plugins")
    if not logger.hasHandlers():
        logger.addHandler(_StandardError())
        logger.setLevel(logger.level or logging.INFO)


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if self._is_alone(logging.getLogger(record.name)):
            # Looked up each time: while the dashboard is up, sys.stderr leads away from its screen.
            with suppress(OSError):
                print(self.format(record), file=sys.stderr)

    def _is_alone(self, logger: logging.Logger | None) -> bool:
        """It gives way to any handler that the program adds, so that no line shows twice."""
        return logger is None or (set(logger.handlers) <= {self} and self._is_alone(logger.parent))


class Blocked(MellowError):
    """A guard stopped the step. The reason names the guard."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


async def fire(capture: Capture, payload_type: type[P], build: Callable[[], P]) -> P | None:
    """The payload as the guards left it, or None if nobody wanted it and so none was built."""
    hooks = hooks_for(payload_type)
    category = CATEGORIES.get(payload_type) if capture.bus.wants(Explained) else None
    if not hooks and not category:
        return None
    payload = build()
    for guard in [one for one in hooks if one.is_guard]:
        payload = await _consult(guard, payload)
    observers = [one for one in hooks if not one.is_guard]
    if observers or category:
        seen = masked(payload, capture.caught_up_masker())
        logged = without_content(seen) if capture.bus.withholds_content() else seen
        if category:
            moment = now()
            for level, text in explain(logged):
                capture.bus.publish(Explained(category, level, text, seen.record_id, moment))
        for observer in observers:
            notify(capture, observer, logged if observer.writes_log else seen)
    return payload


async def _consult(guard: Hook[P], payload: P) -> P:
    try:
        ruling = guard(payload)
        if inspect.isawaitable(ruling):
            ruling = await ruling
    except (Exception, SystemExit) as error:
        ruling = Block(f"it raised {describe(error)}")
    if ruling is None:
        return payload
    if reason := _reason_to_block(ruling, payload):
        raise Blocked(f"Blocked by {guard.name}: {reason}")
    return ruling  # type: ignore[no-any-return]


def _reason_to_block(ruling: object, payload: P) -> str | None:
    """A ruling that cannot be carried out blocks too, or a guard could fail unnoticed."""
    if isinstance(ruling, Block):
        return ruling.reason or "it gave no reason."
    if type(ruling) is not type(payload):
        return f"it returned a {type(ruling).__name__}. Return None, the payload or a Block."
    for name in [field.name for field in fields(payload)]:
        old, new = getattr(payload, name), getattr(ruling, name)
        if name not in payload.changeable and new != old:
            allowed = " and ".join(payload.changeable) or "nothing"
            return f"it changed {name}, and here a guard may change {allowed}."
        if type(old) in (str, int, dict) and not isinstance(new, type(old)):
            return f"it made {name} a {type(new).__name__}. It must stay a {type(old).__name__}."
    return None

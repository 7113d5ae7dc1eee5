"""Loads the hooks that config.toml names, and fires hooks at each step of a run."""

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
from mellow.capture.events import Explained
from mellow.plugins.debug_lines import CATEGORIES, explain
from mellow.plugins.hooks import Block, Hook, P, flattened, hooks_for, registered
from mellow.plugins.observers import describe, drain, masked, notify, without_content

__all__ = ["Blocked", "configured", "drain", "fire"]


class Blocked(MellowError):
    """A guard stopped the step. The reason names the guard."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


async def fire(capture: Capture, payload_type: type[P], build: Callable[[], P]) -> P | None:
    """Runs the guards and then the observers for one step. Raises Blocked.

    Returns the payload as the guards left it. If nothing listens, `build` is not called, and it
    returns None.
    """
    hooks = hooks_for(payload_type)
    category = None
    if capture.bus.wants(Explained):
        category = CATEGORIES.get(payload_type)
    if not hooks and not category:
        return None
    payload = build()
    for guard in [one for one in hooks if one.is_guard]:
        payload = await _run_guard(guard, payload)
    observers = [one for one in hooks if not one.is_guard]
    if observers or category:
        masked_payload = masked(payload, capture.caught_up_masker())
        logged = masked_payload
        if capture.bus.withholds_content():
            logged = without_content(masked_payload)
        if category:
            moment = now()
            for level, text in explain(logged):
                capture.bus.publish(
                    Explained(category, level, text, masked_payload.record_id, moment)
                )
        for observer in observers:
            notify(capture, observer, logged if observer.writes_log else masked_payload)
    return payload


async def _run_guard(guard: Hook[P], payload: P) -> P:
    """Returns the payload as one guard left it. Raises Blocked if the guard blocks or fails."""
    try:
        returned = guard(payload)
        if inspect.isawaitable(returned):
            returned = await returned
    except (Exception, SystemExit) as error:
        returned = Block(f"it raised {describe(error)}")
    if returned is None:
        return payload
    if reason := _reason_to_block(returned, payload):
        raise Blocked(f"Blocked by {guard.name}: {reason}")
    return returned  # type: ignore[no-any-return]


def _reason_to_block(returned: object, payload: P) -> str | None:
    """Why a guard's return value blocks the step, or None if it does not.

    An invalid value blocks too, or a guard could fail unnoticed.
    """
    if isinstance(returned, Block):
        return returned.reason or "it gave no reason."
    if type(returned) is not type(payload):
        return f"it returned a {type(returned).__name__}. Return None, the payload or a Block."
    for name in [field.name for field in fields(payload)]:
        old = getattr(payload, name)
        new = getattr(returned, name)
        if name not in payload.changeable and new != old:
            allowed = " and ".join(payload.changeable) or "nothing"
            return f"it changed {name}, and here a guard may change {allowed}."
        if type(old) in (str, int, dict) and not isinstance(new, type(old)):
            return f"it made {name} a {type(new).__name__}. It must stay a {type(old).__name__}."
    return None


def configured(settings: SettingsFile) -> AbstractContextManager[None]:
    """Registers the plugins that the settings name, for a `with` block.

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
        _set_up_logging()
    return hooks


def _set_up_logging() -> None:
    """Sends the plugins' lines to stderr, since a command has no script that could do so."""
    logger = logging.getLogger("mellow.plugins")
    if not logger.hasHandlers():
        logger.addHandler(_FallbackHandler())
        logger.setLevel(logger.level or logging.INFO)


class _FallbackHandler(logging.Handler):
    """Prints to stderr, unless the program has added a handler. So no line shows twice."""

    def emit(self, record: logging.LogRecord) -> None:
        if self._is_only_handler(logging.getLogger(record.name)):
            # Looked up each time: the dashboard redirects sys.stderr while it is open.
            with suppress(OSError):
                print(self.format(record), file=sys.stderr)

    def _is_only_handler(self, logger: logging.Logger | None) -> bool:
        while logger is not None:
            if any(handler is not self for handler in logger.handlers):
                return False
            logger = logger.parent
        return True

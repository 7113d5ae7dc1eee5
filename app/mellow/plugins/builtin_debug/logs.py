"""Writes a payload's lines through `logging`."""

import logging
from collections.abc import Callable
from dataclasses import replace

from mellow.plugins.debug_lines import CATEGORIES, explain
from mellow.plugins.hooks import Hook, HookFunction, P, hook
from mellow.plugins.payloads import Payload

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO}


def log_hook(payload_type: type[P]) -> Callable[[HookFunction[P]], Hook[P]]:
    """Makes an observer whose lines follow the log's content policy."""
    return lambda function: replace(hook(payload_type)(function), writes_log=True)


def log_lines(payload: Payload) -> None:
    """Logs a payload's lines on the logger of its category."""
    logger = logging.getLogger(f"{__package__}.{CATEGORIES[type(payload)]}")
    if logger.isEnabledFor(logging.INFO):
        for level, text in explain(payload):
            logger.log(_LEVELS[level], text)

"""Logs each check of an answer: which requirements passed, and why the others did not."""

from mellow.plugins import ValidationPostCheck, ValidationPreCheck
from mellow.plugins.builtin_debug.logs import log_hook, log_lines


@log_hook(ValidationPreCheck)
def log_validation_pre_check(payload: ValidationPreCheck) -> None:
    log_lines(payload)


@log_hook(ValidationPostCheck)
def log_validation_post_check(payload: ValidationPostCheck) -> None:
    log_lines(payload)


VALIDATION = (log_validation_pre_check, log_validation_post_check)

"""Masks what Python and the libraries would print by themselves when something goes wrong."""

import logging
import sys
import threading
import traceback

from mellow.cli.output import tell


def tell_failure(text: str) -> None:
    from mellow.capture.masking.masker import fit_to_print

    tell(fit_to_print(text))


def mask_background_crashes() -> None:
    threading.excepthook = lambda failure: tell_crash(failure.exc_value)
    sys.unraisablehook = lambda failure: tell_crash(failure.exc_value)
    # The event loop reports a task's crash through this.
    logging.lastResort = _LastResort(logging.WARNING)


def tell_crash(error: BaseException | None) -> None:
    if error and not isinstance(error, SystemExit):
        tell_failure("".join(traceback.format_exception(error)).rstrip())


class _LastResort(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell_failure(self.format(record))

"""Prints errors and tracebacks with their secrets masked."""

import logging
import sys
import threading
import traceback

from mellow.cli.output import print_stderr


def print_failure(text: str) -> None:
    from mellow.capture.masking import fit_to_print

    print_stderr(fit_to_print(text))


def mask_background_crashes() -> None:
    """Masks the tracebacks that Python prints for threads, finalizers and tasks."""
    threading.excepthook = lambda failure: print_crash(failure.exc_value)
    sys.unraisablehook = lambda failure: print_crash(failure.exc_value)
    # The event loop reports a task's crash through this.
    logging.lastResort = _LastResort(logging.WARNING)


def print_crash(error: BaseException | None) -> None:
    if error and not isinstance(error, SystemExit):
        print_failure("".join(traceback.format_exception(error)).rstrip())


class _LastResort(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_failure(self.format(record))

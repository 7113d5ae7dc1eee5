"""Keeps file descriptors in reserve for the log. Each relayed call takes two."""

import errno
import resource
import socket
import sys

_RESERVE = 48
# macOS calls its hard limit infinite, and refuses a soft one above this.
_MOST_WANTED = 10_240 if sys.platform == "darwin" else 65_536


def raise_limit() -> None:
    """Raises the soft limit, which is 256 on macOS. Programs started afterwards inherit it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_WANTED if hard == resource.RLIM_INFINITY else min(hard, _MOST_WANTED)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def limit() -> int:
    """How many files this process may have open."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft


def is_in_reserve(connection: socket.socket, promised: int = 0) -> bool:
    """Whether a new socket took one of the reserved descriptors.

    `promised` counts descriptors that will soon be needed. The system gives out the lowest free
    one, so all below this socket's are in use.
    """
    allowed = limit()
    return connection.fileno() + promised >= allowed - min(_RESERVE, allowed // 4)


def outside_reserve(connection: socket.socket) -> socket.socket:
    """Returns the socket, or closes it and raises OSError if it took a reserved descriptor."""
    if is_in_reserve(connection):
        connection.close()
        raise OSError(errno.EMFILE, "Too many open files")
    return connection


def advice() -> str:
    """What to tell the user when the limit is reached."""
    return (
        f"Mellow has reached its limit of {limit():,} open files. "
        "Make fewer calls at once, or raise the limit that `ulimit -Hn` shows."
    )

"""Continues a recorded run from one of its steps, with something changed."""

from mellow.replay.fork.external import NextCall
from mellow.replay.fork.fork import Fork, changeable_at, fork_at
from mellow.replay.fork.from_replay import continue_from, is_replay
from mellow.replay.fork.point import (
    Changeable,
    ChangeKind,
    Changes,
    checked_object,
    find_step,
    response_text,
)

__all__ = [
    "ChangeKind",
    "Changeable",
    "Changes",
    "Fork",
    "NextCall",
    "changeable_at",
    "checked_object",
    "continue_from",
    "find_step",
    "fork_at",
    "is_replay",
    "response_text",
]

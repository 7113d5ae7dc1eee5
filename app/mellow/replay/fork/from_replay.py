"""Continues a run from the response that a replay in PingMate got."""

from mellow.base.errors import UsageError
from mellow.base.records import RUNTIME_SOURCES, Record
from mellow.capture.masking import Asker
from mellow.core import Core
from mellow.replay.fork.external import NextCall, next_call_with
from mellow.replay.fork.fork import Fork, fork_at
from mellow.replay.fork.point import is_replay, original_of, wait_until_stored

__all__ = ["NextCall", "continue_from", "is_replay"]


async def continue_from(core: Core, replay: Record, asker: Asker | None = None) -> Fork | NextCall:
    """Prepares to continue from a replay. Raises UsageError if that cannot be done.

    A run of Mellow's own runtime gives a Fork, and another program's gives its NextCall.
    """
    if not is_replay(replay):
        raise UsageError("This is no replay of a recorded step, so there is no run to continue.")
    replay = await wait_until_stored(core, replay)
    original = await original_of(core.log, replay)
    if original.source in RUNTIME_SOURCES:
        return await fork_at(core, replay, {}, asker=asker)
    if original.kind == "model":
        raise UsageError(
            f"{original.reference} is another program's model call, and only that program can act "
            f"on a new answer. If `mellow run` recorded it, `mellow fork {original.seq} "
            "--instructions TEXT` or `--message TEXT` starts it again with your change."
        )
    return await next_call_with(core.log, original, replay)

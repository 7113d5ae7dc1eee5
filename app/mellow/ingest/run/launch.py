"""Starts a program, and only then loads what records it. Its first connection waits meanwhile."""

import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from mellow.base.home import Home
from mellow.base.records import new_id, new_trace_id
from mellow.base.settings import SettingsFile
from mellow.capture.context import RUN_VARIABLE
from mellow.ingest.run.endpoint import open_entrance
from mellow.ingest.run.program import Program
from mellow.store.disk_space import make_room_for

if TYPE_CHECKING:
    from mellow.ingest.run.offline.recording import Recording
    from mellow.ingest.run.session import RunSummary

_CERTIFICATE_BYTES = 400_000


def run_program(home: Home, command: Sequence[str], recording: "Recording | None") -> "RunSummary":
    SettingsFile(home.settings_file)  # A mistake in it is told before anything has run.
    make_room_for(home.log_file, _CERTIFICATE_BYTES)
    trace_id, root_id = new_trace_id(), new_id()
    with open_entrance(home) as entrance, ExitStack() as stack:
        keys = recording.stand_in_keys() if recording else {}
        environment = entrance.environment(os.environ)
        environment |= {name: key for name, key in keys.items() if not environment.get(name)}
        environment[RUN_VARIABLE] = f"00-{trace_id}-{root_id}-01"
        guard = None
        if recording:
            from mellow.ingest.run.offline.guard import Guard

            guard = stack.enter_context(closing(Guard(entrance, recording)))
        program = Program(command, environment, guard.starter() if guard else None)
        try:
            import uvloop

            from mellow.ingest.run.session import record_program

            session = record_program(home, entrance, program, trace_id, root_id, recording, guard)
            return uvloop.run(session)
        finally:
            # Only if Mellow failed. The program would be left with a proxy that is gone.
            program.signal(signal.SIGTERM)

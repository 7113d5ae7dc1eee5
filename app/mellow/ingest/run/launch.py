"""Starts a program, and only then loads what records it. Its first connection waits meanwhile."""

import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from mellow.base.home import Home
from mellow.base.labels import Labels
from mellow.base.records import new_id, new_trace_id
from mellow.base.settings import SettingsFile
from mellow.capture.context import RUN_VARIABLE
from mellow.ingest.run.endpoint import open_endpoint
from mellow.ingest.run.program import Program
from mellow.store.disk_space import make_room_for

if TYPE_CHECKING:
    from mellow.ingest.run.offline.playback import LiveRules
    from mellow.ingest.run.offline.recording import Recording
    from mellow.ingest.run.session import RunSummary

_CERTIFICATE_BYTES = 400_000


def run_program(
    home: Home,
    command: Sequence[str],
    recording: "Recording | None",
    labels: Labels,
    rules: "LiveRules | None" = None,
) -> "RunSummary":
    """Run a command under the proxy until it ends. With a `recording`, replay that to it."""
    SettingsFile(home.settings_file)  # Raises for a bad file before anything has run.
    make_room_for(home.log_file, _CERTIFICATE_BYTES)
    trace_id = new_trace_id()
    root_id = new_id()
    with open_endpoint(home) as endpoint, ExitStack() as stack:
        environment = endpoint.environment(os.environ)
        environment[RUN_VARIABLE] = f"00-{trace_id}-{root_id}-01"
        guard = None
        starter = None
        if recording:
            from mellow.ingest.run.offline.guard import Guard

            for name, key in recording.stand_in_keys().items():
                if not environment.get(name):
                    environment[name] = key
            guard = stack.enter_context(closing(Guard(endpoint, recording)))
            starter = guard.starter()
        program = Program(command, environment, starter)
        try:
            import uvloop

            from mellow.ingest.run.session import record_program

            session = record_program(
                home, endpoint, program, trace_id, root_id, recording, guard, labels, rules
            )
            return uvloop.run(session)
        finally:
            # The program still runs only if Mellow failed, and then its proxy is gone.
            program.signal(signal.SIGTERM)

import json

import pytest

from mellow.analysis.traces import load_trace, recent_traces
from mellow.formats.importing import import_file


@pytest.fixture
def write_lines(tmp_path):
    def write(name, lines):
        path = tmp_path / "logs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        return path

    return write


@pytest.fixture
def imported(core):
    """Imports a path. Gives all of the log's traces, oldest first, and the import's notes."""

    async def run(path):
        notes = []
        await import_file(core, path, warn=notes.append)
        summaries = reversed(await recent_traces(core.log))
        return [await load_trace(core.log, one.trace_id) for one in summaries], notes

    return run

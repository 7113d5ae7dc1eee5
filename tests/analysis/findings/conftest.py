import pytest

from mellow.analysis.findings import explain_trace
from mellow.store.database import prepare
from mellow.store.read.reader import LogReader
from mellow.store.read.traces import records_in_trace
from mellow.store.write.writer import LogWriter
from tests.analysis.findings.program import Program
from tests.support.transcripts import import_runs


@pytest.fixture
async def program(home):
    await prepare(home.log_file)
    async with LogWriter.open(home.log_file) as writer, LogReader.open(home.log_file) as log:
        yield Program(log, writer)


@pytest.fixture
def explained(core, tmp_path):
    """Imports transcripts, and diagnoses the first. `against` is the index of another."""

    async def run(*transcripts, against=None):
        ids = await import_runs(core, tmp_path, *transcripts)
        records = await records_in_trace(core.log, ids[0], 0)
        return await explain_trace(core.log, records, [] if against is None else [ids[against]])

    return run

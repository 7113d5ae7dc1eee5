import pytest

from mellow.store.database import prepare
from mellow.store.read.reader import LogReader
from mellow.store.write.writer import LogWriter
from tests.analysis.findings.program import Program


@pytest.fixture
async def program(home):
    await prepare(home.log_file)
    async with LogWriter.open(home.log_file) as writer, LogReader.open(home.log_file) as log:
        yield Program(log, writer)

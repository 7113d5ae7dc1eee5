from contextlib import asynccontextmanager

import pytest

from mellow.capture.http.policy import ROOT_VARIABLES
from mellow.core import open_core
from mellow.ingest.run.endpoint import CertificateAuthority
from mellow.ingest.run.offline.loading import load_recording
from mellow.ingest.run.offline.playback import LiveRules
from mellow.store.filters import parse_filter
from tests.support.proxying import running
from tests.support.upstream import Upstream


@pytest.fixture(autouse=True)
def users_authority(home, tmp_path, monkeypatch):
    """The one root that the user trusts."""
    authority = CertificateAuthority(tmp_path)
    (tmp_path / "own.pem").write_bytes(authority.certificate)
    for name in ROOT_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "own.pem"))
    # A second file, as Windows saves it.
    (tmp_path / "also.pem").write_bytes(
        b"\xef\xbb\xbf" + authority.certificate.replace(b"\n", b"\r\n")
    )
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "also.pem"))
    return authority


@pytest.fixture
async def secure(users_authority):
    async with Upstream(tls=users_authority.context_for("127.0.0.1")) as secure:
        yield secure


@pytest.fixture
async def run(core):
    async with running(core) as run:
        yield run


@pytest.fixture
def replaying(run, upstream):
    """Replays what `run` has recorded, and fails if a server hears of it.

    It has a core of its own, whose masker has met none of the recording's secrets.
    """

    @asynccontextmanager
    async def replay(live_from=None, *, ignore=(), live=None):
        entries, calls = await run.entries(), len(upstream.calls)
        step = None if live_from is None else str(entries[live_from].record.seq)
        recording = await load_recording(run.core.home, run.trace_id, step, ignore)
        rules = LiveRules(chosen=parse_filter(live)) if live else None
        async with open_core(run.core.home) as core, running(core, recording, rules) as again:
            yield again
        again.core = run.core
        assert step or live or len(upstream.calls) == calls

    upstream.answer = lambda call: call.reply(f"{call.target} {len(upstream.calls)}".encode())
    return replay

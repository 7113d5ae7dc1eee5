"""Every test gets a home of its own, with discovery off and none of the user's environment."""

import gc
import os
import shutil
import signal
import time

import pytest
from hypothesis import HealthCheck, settings

from mellow.base.home import Home
from mellow.capture.masking.names import is_secret_header
from mellow.core import open_core
from mellow.ingest.server.service import serving
from tests.support.settings import write_settings
from tests.support.upstream import Upstream
from tests.support.waiting import PATIENCE

# The dashboard's tests make many objects, and would spend much of their time collecting them.
gc.set_threshold(50_000)

# Under nohup or in the background these are ignored, and so they would be by the programs that
# tests start and signal. A handler is not inherited.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws on the constants of the modules that are loaded, which differ from run to
# run, and it has no setting against that.
pytest.MonkeyPatch().setattr(
    "hypothesis.internal.conjecture.providers.is_local_module_file", lambda path: False
)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        steers_traffic = name.lower().endswith(("_proxy", "_base_url")) or name == "OLLAMA_HOST"
        if is_secret_header(name) or steers_traffic or name == "NO_COLOR":
            monkeypatch.delenv(name)
    monkeypatch.setenv("MELLOW_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TZ", "UTC")
    # An AWS client without keys would ask the machine's metadata service for some.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    # A scripted server on a busy machine can be slower than a real one is allowed to be.
    monkeypatch.setattr("mellow.capture.providers.listing._LOCAL_SECONDS", PATIENCE)
    time.tzset()
    home = Home.find()
    write_settings(home)
    yield home
    shutil.rmtree(home.run_path, ignore_errors=True)  # For a long path, it is in /tmp.


@pytest.fixture
async def upstream(home):
    """A scripted server, set up as the provider `local`."""
    async with Upstream() as upstream:
        write_settings(home, f'[providers.local]\nbase_url = "{upstream.url}/v1"')
        yield upstream


@pytest.fixture
async def core(home):
    async with open_core(home) as core:
        yield core


@pytest.fixture
async def server(home, upstream):
    """The core of a running gateway."""
    async with serving(home) as core:
        yield core


@pytest.fixture
def gateway(server):
    """The gateway's URL."""
    return server.bridge.me.url

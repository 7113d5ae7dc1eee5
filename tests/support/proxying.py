"""The proxy of `mellow run` in the test's own process, and programs that use it."""

import asyncio
import base64
import os
import ssl
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx

from mellow.base.records import new_trace_id
from mellow.base.text import plain_text
from mellow.capture.context import Context
from mellow.ingest.run.endpoint import ProxyEndpoint, open_endpoint
from mellow.ingest.run.offline.guard import Guard
from mellow.ingest.run.session import intercepting
from mellow.views.run_report import replay_lines
from tests.support.waiting import PATIENCE, logged
from tests.support.wire import connection


@dataclass
class Run:
    core: object
    endpoint: ProxyEndpoint
    trace_id: str
    playback: object
    client: httpx.AsyncClient

    @property
    def authorization(self):
        secret = base64.b64encode(self.endpoint.credentials.encode()).decode()
        return f"Proxy-Authorization: Basic {secret}"

    @asynccontextmanager
    async def tunnel(self, port, host="127.0.0.1"):
        async with connection(self.endpoint.url) as client:
            client.send("CONNECT", f"{host}:{port}", self.authorization)
            assert (await client.head()).status == 200
            yield client

    async def program(self, *command, **variables):
        """Returns what it printed."""
        environment = self.endpoint.environment(os.environ | variables)
        process = await asyncio.create_subprocess_exec(
            *map(str, command), env=environment, stdout=PIPE, stderr=PIPE
        )
        out, err = await asyncio.wait_for(process.communicate(), PATIENCE)
        assert (process.returncode, err.decode()) == (0, "")
        return out.decode()

    async def entries(self):
        entries = await logged(self.core, 0)
        return [e for e in entries if e.record.trace_id == self.trace_id and e.record.method]


def told(run):
    """What a replay says at its end."""
    return "\n".join(map(plain_text, replay_lines(run.playback)))


def trusting(endpoint):
    """As strict as Python 3.13."""
    context = ssl.create_default_context(cafile=endpoint.authority_file)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context


@asynccontextmanager
async def running(core, recording=None, rules=None):
    context = Context("run", new_trace_id(), "a" * 16)
    with open_endpoint(core.home) as endpoint:
        guard = recording and Guard(endpoint, recording)
        async with (
            intercepting(core, endpoint, context, recording, guard, rules) as playback,
            httpx.AsyncClient(
                proxy=endpoint.url, verify=trusting(endpoint), timeout=PATIENCE, trust_env=False
            ) as client,
        ):
            yield Run(core, endpoint, context.trace_id, playback, client)

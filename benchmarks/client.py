"""A client of the HTTP API."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import httpx

from benchmarks.processes import PATIENCE, BenchmarkError, serving
from mellow.base.home import Home
from mellow.base.records import new_id
from mellow.ingest.server.keys import SCOPES, KeyRing


@contextmanager
def api(home: Home) -> Iterator[Callable[..., bytes]]:
    """Starts the server. What it gives is called with a path, and with a body to post."""
    key = {"Authorization": f"Bearer {KeyRing(home).create(new_id(), list(SCOPES))}"}

    def call(path: str, body: object = None) -> bytes:
        url = f"http://127.0.0.1:{port}{path}"
        response = client.request("POST" if body else "GET", url, json=body)
        if response.is_error:
            raise BenchmarkError(f"{path} was answered with {response.text}")
        return response.content

    with (
        serving(home) as (port, _),
        httpx.Client(headers=key, timeout=PATIENCE, trust_env=False) as client,
    ):
        call("/v1/activity?limit=1")  # The routes are loaded on first use.
        yield call

"""Keeps many streamed calls going at once, and reads each to its end."""

import asyncio
import time

import aiohttp
import uvloop

from benchmarks.bench import Bench
from benchmarks.load import UNIQUE
from benchmarks.processes import BenchmarkError
from benchmarks.prose import passage
from benchmarks.upstream import TOKENS
from mellow.base.records import Headers


def stream(
    bench: Bench, port: int, *, at_once: int, pace: float, seconds: float, headers: Headers = ()
) -> int:
    """Starts calls for so many seconds. Returns how many there were, all answered in full."""
    url, until = f"http://127.0.0.1:{port}/v1/chat/completions", time.monotonic() + seconds

    async def call(client: aiohttp.ClientSession) -> None:
        message = {"role": "user", "content": passage(bench.random, UNIQUE.prompt_bytes)}
        body = {"model": "bench", "stream": True, "messages": [message]}
        async with client.post(url, json=body, headers=headers) as response:
            answer = await response.read()
        if answer.count(b'"content"') != TOKENS:
            raise BenchmarkError(f"A stream ended with {answer[-200:]!r}.")

    async def caller(client: aiohttp.ClientSession, delay: float) -> int:
        await asyncio.sleep(delay)
        calls = 0
        while not calls or time.monotonic() < until:
            await call(client)
            calls += 1
        return calls

    async def callers() -> int:
        # Spread over one stream's length, so that they do not all end together.
        delays = [TOKENS * pace * number / at_once for number in range(at_once)]
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
            return sum(await asyncio.gather(*(caller(client, delay) for delay in delays)))

    try:
        return uvloop.run(callers())
    except aiohttp.ClientError as error:
        raise BenchmarkError(f"A stream failed: {error}") from error

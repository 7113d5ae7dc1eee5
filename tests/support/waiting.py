import asyncio
import inspect
import os

# Only a test that is failing waits this long.
PATIENCE = int(os.environ.get("MELLOW_TEST_PATIENCE", 90))


async def eventually(check):
    """Returns the first truthy result of `check`, which may be async."""
    async with asyncio.timeout(PATIENCE):
        while True:
            result = check()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            await asyncio.sleep(0.01)


async def logged(core, count=1):
    """The log's entries in order of start, once it holds `count` and nothing is in flight."""

    async def is_settled():
        core.capture.taps.catch_up()
        return not core.bus.in_flight and await core.log.count() >= count

    await eventually(is_settled)
    return [await core.log.entry(record) for record in await core.log.page(limit=10_000)]

import pytest

from mellow.replay.rerun import Rerunner
from tests.support.refunds import Refunds


@pytest.fixture
def shop(upstream):
    return Refunds(upstream)


@pytest.fixture
def rerunner(core):
    with Rerunner(core) as rerunner:
        yield rerunner


@pytest.fixture
def rerun(rerunner):
    async def rerun(step, changes=None, **options):
        return await rerunner.run(await rerunner.plan(step, changes, **options), seconds=60)

    return rerun

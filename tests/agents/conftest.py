import pytest

from tests.agents.sandbox import Sandbox, has_only_loopback

pytest.register_assert_rewrite("tests.agents.checks")


@pytest.fixture
def sandbox(home, tmp_path):
    if not has_only_loopback():
        pytest.skip("Real agents run only under `make agents-test`.")
    return Sandbox(tmp_path / "home")

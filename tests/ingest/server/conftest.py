import logging

import pytest


@pytest.fixture(autouse=True)
def nothing_is_logged(caplog):
    """Whatever a library logs would reach the server's standard error."""
    yield
    assert [
        r.getMessage() for r in caplog.get_records("call") if r.levelno >= logging.WARNING
    ] == []

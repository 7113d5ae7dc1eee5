import pytest

from mellow.capture.masking.masker import Masker


@pytest.fixture
def masker():
    return Masker(b"key", {})

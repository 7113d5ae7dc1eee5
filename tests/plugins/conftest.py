import pytest

from mellow.capture.capture import Capture
from mellow.capture.events.bus import Bus
from mellow.capture.masking.masker import Masker


@pytest.fixture
def capture():
    return Capture(Bus(), Masker(b"key", {"SHOP_TOKEN": "CANARY-123456789"}))

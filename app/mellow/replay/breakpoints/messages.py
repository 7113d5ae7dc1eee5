"""What passes between the process that holds an exchange and the user who decides on it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from mellow.base.records import Content, Entry, Headers, Mask, Payload, Record
from mellow.capture.events import Breakpoint
from mellow.capture.exchange import Request

TOPIC = "hold"
LARGEST_BODY = 20 * 2**20
"""A request and its response, in base64, must fit in one line of the bridge."""


class _BridgeMessage(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class Held(_BridgeMessage):
    """An exchange that is waiting at a breakpoint, with its secrets masked."""

    breakpoint: Breakpoint
    record: Record
    request: Payload
    response: Payload | None
    masks: list[Mask]

    @property
    def entry(self) -> Entry:
        return Entry(self.record, Content(self.request, self.response, self.masks))


class WholeResponse(_BridgeMessage):
    """A response that the program gets in place of the server's."""

    status: int
    headers: Headers = ()
    body: bytes = b""


class Decision(_BridgeMessage):
    """What the user decided to do with a held exchange."""

    verb: Literal["released", "edited", "answered", "failed", "timed out"] = "released"
    request: Request | None = None
    """To be sent instead. Its masks stand for the held request's secrets."""
    response: WholeResponse | None = None

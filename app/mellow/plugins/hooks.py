"""A hook: a function, the payload that it is for, and whether it observes or guards."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from mellow.plugins.payloads import Payload

P = TypeVar("P", bound=Payload)


@dataclass(frozen=True, slots=True)
class Block:
    """What a guard returns to stop the step."""

    reason: str


HookFunction = Callable[[P], P | Block | Awaitable[P | Block | None] | None]


@dataclass(frozen=True, slots=True, eq=False)
class Hook(Generic[P]):
    function: HookFunction[P]
    payload_type: type[P]
    is_guard: bool
    priority: int
    writes_log: bool = False
    """A debug plugin. Under the `metadata` content policy its payloads hold no content."""

    def __call__(self, payload: P) -> Any:
        return self.function(payload)

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


def hook(
    payload_type: type[P], *, guard: bool = False, priority: int = 50
) -> Callable[[HookFunction[P]], Hook[P]]:
    """Makes a function, sync or async, into a hook that `register` takes.

    An observer gets masked text, and cannot affect the run. A guard gets the real text, and returns
    None, a changed copy of the payload, or a `Block`. Lower priorities go first.
    """
    if not inspect.isclass(payload_type) or Payload not in payload_type.__bases__:
        raise TypeError("hook takes the payload to listen for, as in @hook(ToolPreCall).")

    def decorate(function: HookFunction[P]) -> Hook[P]:
        if isinstance(function, Hook):
            raise TypeError("A hook is for one payload. Call hook(Payload)(function) for each.")
        return Hook(function, payload_type, guard, priority)

    return decorate

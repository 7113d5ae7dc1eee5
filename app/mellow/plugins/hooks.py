"""Hooks, and which of them are in force for the process and for one run."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from operator import attrgetter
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


Hooks = Hook[Any] | Iterable["Hooks"]

_everywhere: dict[Hook[Any], None] = {}
_in_scope: ContextVar[tuple[Hook[Any], ...]] = ContextVar("hooks", default=())


def register(hooks: Hooks) -> None:
    """One hook or a list, for every run in this process. A hook fires once however it is added."""
    _everywhere.update(dict.fromkeys(flattened(hooks)))


def unregister(hooks: Hooks) -> None:
    for one in flattened(hooks):
        _everywhere.pop(one, None)


@contextmanager
def registered(*hooks: Hooks) -> Iterator[None]:
    """For the runs in this block, and in the tasks that it starts. Other tasks are untouched."""
    token = _in_scope.set((*_in_scope.get(), *flattened(hooks)))
    try:
        yield
    finally:
        _in_scope.reset(token)


def hooks_for(payload_type: type[P]) -> list[Hook[P]]:
    """By priority, and then in the order of registration."""
    in_force = dict.fromkeys((*_everywhere, *_in_scope.get()))
    wanted = [one for one in in_force if one.payload_type is payload_type]
    return sorted(wanted, key=attrgetter("priority"))


def flattened(hooks: object) -> list[Hook[Any]]:
    if isinstance(hooks, Hook):
        return [hooks]
    if isinstance(hooks, Iterable) and not isinstance(hooks, str):
        return [one for inner in hooks for one in flattened(inner)]
    name = getattr(hooks, "__name__", f"A {type(hooks).__name__}")
    raise TypeError(f"{name} is not a hook. Decorate a function, as in @hook(ToolPreCall).")

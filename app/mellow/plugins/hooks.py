"""Hooks, and how they are registered for the whole process or for one block."""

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
    """A function that is called with one type of payload, as a guard or as an observer."""

    function: HookFunction[P]
    payload_type: type[P]
    is_guard: bool
    priority: int
    writes_log: bool = False
    """Set on debug plugins. Under the `metadata` content policy they get no content."""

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

_process_hooks: dict[Hook[Any], None] = {}
_scoped_hooks: ContextVar[tuple[Hook[Any], ...]] = ContextVar("hooks", default=())


def register(hooks: Hooks) -> None:
    """Adds a hook, or a list of them, to every run in this process.

    A hook fires once, however many times it is added.
    """
    _process_hooks.update(dict.fromkeys(flattened(hooks)))


def unregister(hooks: Hooks) -> None:
    """Removes hooks that `register` added."""
    for one in flattened(hooks):
        _process_hooks.pop(one, None)


@contextmanager
def registered(*hooks: Hooks) -> Iterator[None]:
    """Adds hooks to the runs in a `with` block, and in the tasks that it starts."""
    token = _scoped_hooks.set((*_scoped_hooks.get(), *flattened(hooks)))
    try:
        yield
    finally:
        _scoped_hooks.reset(token)


def hooks_for(payload_type: type[P]) -> list[Hook[P]]:
    """The active hooks for a payload type, by priority and then in the order of registration."""
    active = dict.fromkeys((*_process_hooks, *_scoped_hooks.get()))
    wanted = [one for one in active if one.payload_type is payload_type]
    return sorted(wanted, key=attrgetter("priority"))


def flattened(hooks: object) -> list[Hook[Any]]:
    """The hooks in a nested list. Raises TypeError for anything that is not a hook."""
    if isinstance(hooks, Hook):
        return [hooks]
    if isinstance(hooks, Iterable) and not isinstance(hooks, str):
        return [one for inner in hooks for one in flattened(inner)]
    name = getattr(hooks, "__name__", f"A {type(hooks).__name__}")
    raise TypeError(f"{name} is not a hook. Decorate a function, as in @hook(ToolPreCall).")

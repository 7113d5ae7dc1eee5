"""Records a Mellea program's generation, tool calls, validation and sampling as one trace."""

from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from mellow.integrations.mellea_payloads import READERS
from mellow.integrations.mellea_tree import MelleaRecorder

try:
    from mellea import plugins
    from mellea.plugins.manager import ensure_plugin_manager
    from mellea.telemetry.context import get_sampling_iteration

    ensure_plugin_manager()  # Raises ImportError if Mellea lacks its `hooks` extra.
except ImportError as error:
    raise ImportError(
        "This plugin needs Mellea with its hooks. Install it with: pip install 'mellea[hooks]'"
    ) from error

__all__ = ["register"]


@cache
def register() -> str:
    """Records from now until the program exits, and returns the trace's id.

    Calling it again changes nothing.
    """
    recorder = MelleaRecorder()
    # Audit hooks are awaited in order, and can neither change nor block a call.
    audit = plugins.PluginMode.AUDIT
    plugins.register([plugins.hook(name, mode=audit)(_hook(recorder, name)) for name in READERS])
    return recorder.trace_id


def _hook(recorder: MelleaRecorder, name: str) -> Callable[[Any, Any], Awaitable[None]]:
    async def observe(payload: Any, context: Any) -> None:
        recorder.observe(name, payload, in_attempt=get_sampling_iteration() is not None)

    observe.__qualname__ = name  # Mellea tells hooks apart by their names.
    return observe

"""Checks what an agent did against a requirement: the tools that it called, and what it used up."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from mellow.base import jsontext
from mellow.base.records import SIDE_ROLES, Record
from mellow.base.text import one_line, plural
from mellow.dialects.conversation import ToolCall
from mellow.runtime.requirements import CheckResult, Requirement

_CALLS_QUOTED = 3


@dataclass(frozen=True, slots=True)
class CallsMade:
    """The tool calls and model calls that an agent made on the way to its answer."""

    tool_calls: Sequence[ToolCall]
    """In order, whether or not they succeeded."""
    model_calls: Sequence[Record]


def check_conduct(requirement: Requirement, calls_made: CallsMade) -> CheckResult:
    """Checks a requirement for which `is_about_conduct` holds."""
    calls = calls_made.tool_calls
    if requirement.calls is not None:
        return _check_called(requirement, requirement.calls, calls)
    if requirement.never_calls is not None:
        forbidden = _matching(calls, requirement.never_calls, requirement)
        if forbidden:
            return False, f"it called {_quoted(forbidden)}"
        return True, "it made no such call"
    if requirement.order is not None:
        return _check_order(requirement.order, calls)
    answered = [call for call in calls_made.model_calls if call.outcome not in ("failed", "denied")]
    if requirement.max_steps is not None:
        steps = sum(call.role not in SIDE_ROLES for call in answered)
        return steps <= requirement.max_steps, f"it made {plural(steps, 'model call')}"
    if requirement.max_tokens is not None:
        tokens = sum((call.input_tokens or 0) + (call.output_tokens or 0) for call in answered)
        uncounted = sum(call.input_tokens is None for call in answered)
        if uncounted and tokens <= requirement.max_tokens:
            return None, f"the tokens of {plural(uncounted, 'model call')} are unknown"
        return tokens <= requirement.max_tokens, f"it used {plural(tokens, 'token')}"
    assert requirement.max_cost is not None
    cost = round(sum(call.cost or 0 for call in answered), 9)
    unpriced = sum(not call.has_exact_cost for call in answered)
    if unpriced and cost <= requirement.max_cost:
        return None, f"the cost of {plural(unpriced, 'model call')} is unknown"
    return cost <= requirement.max_cost, f"it cost ${cost:.4f}"


def _check_called(
    requirement: Requirement, names: Sequence[str], calls: Sequence[ToolCall]
) -> CheckResult:
    found: list[ToolCall] = []
    for name in names:
        matching = _matching(calls, [name], requirement)
        same_tool = [call for call in calls if fnmatchcase(call.name, name)]
        if not same_tool:
            return False, f"it never called {name}"
        if not matching:
            return False, f"it called only {_quoted(same_tool)}"
        if requirement.times not in (None, len(matching)):
            return False, f"it called {name} {plural(len(matching), 'time')}"
        found += matching
    return True, f"it called {_quoted(found)}"


def _check_order(names: Sequence[str], calls: Sequence[ToolCall]) -> CheckResult:
    """Other calls may come between, but no tool may come before its turn."""
    done = 0
    for call in calls:
        places = [place for place, name in enumerate(names) if fnmatchcase(call.name, name)]
        if done in places:
            done += 1
        elif places and min(places) > done:
            return False, f"it called {call.name} before {names[done]}"
    if done == len(names):
        return True, f"it called {', then '.join(names)}"
    if done:
        return False, f"it never called {names[done]} after {names[done - 1]}"
    return False, f"it never called {names[0]}"


def _matching(
    calls: Sequence[ToolCall], names: Sequence[str], requirement: Requirement
) -> list[ToolCall]:
    named = [call for call in calls if any(fnmatchcase(call.name, name) for name in names)]
    if not requirement.arguments:
        return named
    return [call for call in named if _holds(call.parsed_arguments(), requirement.arguments)]


def _holds(given: Any, wanted: Any) -> bool:
    """Whether a value is as wanted. An object may have more keys, and 7 is the same as "7"."""
    if isinstance(wanted, dict):
        if not isinstance(given, dict):
            return False
        return all(key in given and _holds(given[key], value) for key, value in wanted.items())
    if isinstance(wanted, list):
        if not isinstance(given, list) or len(given) != len(wanted):
            return False
        return all(map(_holds, given, wanted))
    if isinstance(given, str) and not isinstance(wanted, str):
        given = jsontext.parse(given)
    elif isinstance(wanted, str) and not isinstance(given, str):
        return wanted == jsontext.dumps(given)
    return bool(given == wanted) and isinstance(given, bool) == isinstance(wanted, bool)


def _quoted(calls: Sequence[ToolCall]) -> str:
    text = ", ".join(one_line(str(call), 120) for call in calls[:_CALLS_QUOTED])
    if len(calls) > _CALLS_QUOTED:
        text += f" and {len(calls) - _CALLS_QUOTED} more"
    return text

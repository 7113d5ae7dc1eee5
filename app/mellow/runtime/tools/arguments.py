"""Checks a call's arguments against the tool's schema, and says what to fix."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.text import one_line
from mellow.dialects.conversation import ToolSpec
from mellow.runtime.tools.tool import BadCall

if TYPE_CHECKING:
    from jsonschema import ValidationError

_MOST_FAULTS = 5
_PATTERN_SECONDS = 0.2


def checked_arguments(spec: ToolSpec, given: Json) -> Json:
    """The arguments to run the call with. Raises BadCall."""
    try:
        json.dumps(given, allow_nan=False)
    except ValueError:
        raise BadCall("JSON has no NaN or Infinity. Give a finite number.") from None
    if not (faults := _faults(spec, given)):
        return given
    # Models write null for an optional argument that they mean to leave out.
    nulls = {fault.path[0] for fault in faults if len(fault.path) == 1 and fault.instance is None}
    if unmeant := nulls.difference(jsontext.sequence(spec.schema.get("required"))):
        return checked_arguments(spec, {n: v for n, v in given.items() if n not in unmeant})
    sentences = dict.fromkeys(said for fault in faults for said in _explained(fault))
    raise _bad_call(spec, list(sentences))


def refuse_unknown(spec: ToolSpec, arguments: Json) -> None:
    """For a tool that has no place to put an argument that its schema does not name."""
    if unknown := list(_unknown(arguments, spec.schema)):
        raise _bad_call(spec, unknown)


def _bad_call(spec: ToolSpec, faults: list[str]) -> BadCall:
    names = ", ".join(jsontext.mapping(spec.schema.get("properties"))) or "no arguments"
    return BadCall(f"{' '.join(faults[:_MOST_FAULTS])} {spec.name} takes: {names}.")


def _faults(spec: ToolSpec, arguments: Json) -> "list[ValidationError]":
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        draft = validators.validator_for(spec.schema, default=Draft202012Validator)
        # The default registry would fetch any URL that a $ref names.
        validator = _with_safe_patterns(draft)(spec.schema, registry=Registry())
        return list(islice(validator.iter_errors(arguments), 100))
    except Unresolvable as error:
        problem = f"its $ref {error.ref} is not within it, and Mellow fetches none"
    except Exception as error:
        flaws = Draft202012Validator(Draft202012Validator.META_SCHEMA).iter_errors(spec.schema)
        problem = one_line(next((f"at {f.json_path}, {f.message}" for f in flaws), str(error)))
    raise BadCall(f"{spec.name} cannot be called, because its schema is faulty: {problem}.")


@cache
def _with_safe_patterns(draft: Any) -> Any:
    """`re` has no time limit, and does not know \\p{L} and its like, which schemas use."""
    import regex
    from jsonschema import ValidationError, validators

    def pattern(_: object, wanted: str, value: object, __: object) -> Iterator[ValidationError]:
        is_match = False
        with suppress(TimeoutError):
            is_match = not isinstance(value, str) or bool(
                regex.search(wanted, value, timeout=_PATTERN_SECONDS)
            )
        if not is_match:
            yield ValidationError(f"{value!r} does not match {wanted}")

    return validators.extend(draft, {"pattern": pattern})  # type: ignore[no-untyped-call]


def _explained(fault: "ValidationError") -> Iterator[str]:
    if meant := _faults_of_meant_branch(fault):
        yield from (said for inner in meant for said in _explained(inner))
        return
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault.absolute_path)
    place = "".join(steps).removeprefix(".")
    within = f"{place}." if place else ""
    value: Any = fault.instance
    rule: Any = fault.validator_value
    subject = f"The argument {place}" if place else "The call"
    shown = one_line(jsontext.dumps(value), 80)
    if fault.validator == "required":
        yield from (f"The argument {within}{n} is missing." for n in rule if n not in value)
    elif fault.validator == "additionalProperties":
        yield from _unknown(value, jsontext.mapping(fault.schema), within)
    elif kinds := _wanted_types(fault):
        yield f"{subject} must be of type {' or '.join(kinds)}, not {shown}."
    else:
        demand = one_line(jsontext.dumps({str(fault.validator): rule}), 300)
        yield f"{subject} cannot be {shown}: it must fit {demand if fault.validator else 'false'}."


def _faults_of_meant_branch(union: "ValidationError") -> "list[ValidationError]":
    """Of the one branch that has the value's type and tag. The others' faults would mislead."""
    faults = union.context or []
    ruled_out = {
        fault.relative_schema_path[0]
        for fault in faults
        if fault.relative_schema_path
        and (fault.validator, len(fault.relative_path)) in (("type", 0), ("const", 1))
    }
    left = [
        f for f in faults if f.relative_schema_path and f.relative_schema_path[0] not in ruled_out
    ]
    return left if len({fault.relative_schema_path[0] for fault in left}) == 1 else []


def _wanted_types(fault: "ValidationError") -> list[str]:
    """Empty unless the value's type is all that is wrong."""
    causes = fault.context or [fault]
    if any(cause.validator != "type" or cause.instance is not fault.instance for cause in causes):
        return []
    rules: list[Any] = [cause.validator_value for cause in causes]
    return [kind for rule in rules for kind in ([rule] if isinstance(rule, str) else rule)]


def _unknown(arguments: Json, schema: Json, within: str = "") -> Iterator[str]:
    known = schema.get("properties", {})
    return (f"There is no argument {within}{one_line(n, 80)}." for n in arguments if n not in known)

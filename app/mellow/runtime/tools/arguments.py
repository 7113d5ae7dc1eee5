"""Checks a call's arguments against the tool's schema, and says what to fix."""

import json
from collections.abc import Iterator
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

_MAX_PROBLEMS_SHOWN = 5
_PATTERN_SECONDS = 0.2


def checked_arguments(spec: ToolSpec, given: Json) -> Json:
    """Validates a call's arguments, and returns those to run it with. Raises BadCall."""
    try:
        json.dumps(given, allow_nan=False)
    except ValueError:
        raise BadCall("JSON has no NaN or Infinity. Give a finite number.") from None
    errors = _schema_errors(spec, given)
    if not errors:
        return given
    # Models write null for an optional argument that they mean to leave out.
    nulls = {error.path[0] for error in errors if len(error.path) == 1 and error.instance is None}
    if optional_nulls := nulls.difference(jsontext.sequence(spec.schema.get("required"))):
        return checked_arguments(spec, {n: v for n, v in given.items() if n not in optional_nulls})
    sentences = dict.fromkeys(sentence for error in errors for sentence in _explain(error))
    raise _bad_call(spec, list(sentences))


def refuse_unknown(spec: ToolSpec, arguments: Json) -> None:
    """Raises BadCall for an argument that the schema does not name.

    It is for tools that would have nowhere to put one, such as HTTP tools.
    """
    if unknown := list(_unknown_argument_messages(arguments, spec.schema)):
        raise _bad_call(spec, unknown)


def _bad_call(spec: ToolSpec, problems: list[str]) -> BadCall:
    names = ", ".join(jsontext.mapping(spec.schema.get("properties"))) or "no arguments"
    return BadCall(f"{' '.join(problems[:_MAX_PROBLEMS_SHOWN])} {spec.name} takes: {names}.")


def _schema_errors(spec: ToolSpec, arguments: Json) -> "list[ValidationError]":
    """How the arguments fail the schema. Raises BadCall if the schema itself is faulty."""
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
        schema_errors = Draft202012Validator(Draft202012Validator.META_SCHEMA).iter_errors(
            spec.schema
        )
        problem = one_line(
            next((f"at {f.json_path}, {f.message}" for f in schema_errors), str(error))
        )
    raise BadCall(f"{spec.name} cannot be called, because its schema is faulty: {problem}.")


@cache
def _with_safe_patterns(draft: Any) -> Any:
    """The validator class, with `pattern` checked by the `regex` library.

    `re` has no time limit, and does not know \\p{L} and its like, which schemas use.
    """
    import regex
    from jsonschema import ValidationError, validators

    def pattern(_: object, wanted: str, value: object, __: object) -> Iterator[ValidationError]:
        if not isinstance(value, str):
            return
        try:
            is_match = bool(regex.search(wanted, value, timeout=_PATTERN_SECONDS))
        except TimeoutError:
            is_match = False
        if not is_match:
            yield ValidationError(f"{value!r} does not match {wanted}")

    return validators.extend(draft, {"pattern": pattern})  # type: ignore[no-untyped-call]


def _explain(error: "ValidationError") -> Iterator[str]:
    """Sentences that tell the model what to fix for one validation error."""
    if branch_errors := _errors_of_intended_branch(error):
        yield from (sentence for inner in branch_errors for sentence in _explain(inner))
        return
    path = ""
    for step in error.absolute_path:
        path += f"[{step}]" if isinstance(step, int) else f".{step}"
    path = path.removeprefix(".")
    prefix = f"{path}." if path else ""
    value: Any = error.instance
    rule: Any = error.validator_value
    subject = f"The argument {path}" if path else "The call"
    shown = one_line(jsontext.dumps(value), 80)
    if error.validator == "required":
        yield from (f"The argument {prefix}{n} is missing." for n in rule if n not in value)
    elif error.validator == "additionalProperties":
        yield from _unknown_argument_messages(value, jsontext.mapping(error.schema), prefix)
    elif kinds := _wanted_types(error):
        yield f"{subject} must be of type {' or '.join(kinds)}, not {shown}."
    else:
        constraint = "false"  # The schema `false` has no keyword to name.
        if error.validator:
            constraint = one_line(jsontext.dumps({str(error.validator): rule}), 300)
        yield f"{subject} cannot be {shown}: it must fit {constraint}."


def _errors_of_intended_branch(union: "ValidationError") -> "list[ValidationError]":
    """The errors of the one `anyOf` or `oneOf` branch that has the value's type and tag.

    The other branches' errors would mislead. It is empty unless exactly one branch fits.
    """
    by_branch: dict[str | int, list[ValidationError]] = {}
    ruled_out = set()
    for error in union.context or []:
        if not error.relative_schema_path:
            continue
        branch = error.relative_schema_path[0]
        by_branch.setdefault(branch, []).append(error)
        has_wrong_type = error.validator == "type" and not error.relative_path
        has_wrong_tag = error.validator == "const" and len(error.relative_path) == 1
        if has_wrong_type or has_wrong_tag:
            ruled_out.add(branch)
    remaining = [errors for branch, errors in by_branch.items() if branch not in ruled_out]
    return remaining[0] if len(remaining) == 1 else []


def _wanted_types(error: "ValidationError") -> list[str]:
    """The types that the value may have, if its type is all that is wrong. Otherwise empty."""
    causes = error.context or [error]
    if any(cause.validator != "type" or cause.instance is not error.instance for cause in causes):
        return []
    kinds: list[str] = []
    for cause in causes:
        rule: Any = cause.validator_value
        kinds += [rule] if isinstance(rule, str) else rule
    return kinds


def _unknown_argument_messages(arguments: Json, schema: Json, prefix: str = "") -> Iterator[str]:
    known = schema.get("properties", {})
    return (f"There is no argument {prefix}{one_line(n, 80)}." for n in arguments if n not in known)

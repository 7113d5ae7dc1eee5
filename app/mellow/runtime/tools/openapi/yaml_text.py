"""Reads YAML as OpenAPI specifies it: version 1.2, holding only what JSON can."""

import json
import re
from typing import TYPE_CHECKING, Any

import yaml

_MAX_REPEATED = 2_000_000
_MAX_DEPTH = 100
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9]*)",
    "float": r"[-+]?(?:[0-9]*\.[0-9]+|(?:0|[1-9][0-9]*)\.?)(?:[eE][-+]?[0-9]+)?",
    "merge": r"<<",
}

if TYPE_CHECKING or not yaml.__with_libyaml__:
    from yaml import SafeLoader as _SafeLoader
else:
    from yaml import CSafeLoader as _SafeLoader


class _Loader(_SafeLoader):
    """Reads scalars by YAML 1.2's rules. By PyYAML's own, the country `NO` would be false."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [(f"tag:yaml.org,2002:{k}", re.compile(rf"(?:{v})\Z")) for k, v in _SCALARS.items()]
    }


def read_yaml(text: str) -> Any:
    """Parses YAML into JSON values. Raises ValueError."""
    try:
        _check_size(text)
        # Keys such as 200 become text.
        return json.loads(json.dumps(yaml.load(text, _Loader), default=str))
    except yaml.MarkedYAMLError as error:
        problem = str(error.problem)
        if error.problem_mark:
            problem += f" on line {error.problem_mark.line + 1}"
        raise ValueError(problem) from None
    except (yaml.YAMLError, TypeError, RecursionError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None


def _check_size(text: str) -> None:
    """Raises ValueError if the text is nested too deep, or its aliases expand too far.

    It counts the parser's events, so that nothing is built.
    """
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    total = repeated = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
            repeated += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 8
            total += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = total - before
        if repeated > _MAX_REPEATED:
            raise ValueError(f"its aliases repeat over {_MAX_REPEATED:,} values")
        if len(open_collections) > _MAX_DEPTH:
            raise ValueError(f"it is nested over {_MAX_DEPTH} deep")

"""Changes one value in a JSON body and leaves every other byte as it was."""

import re

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsontext import JsonPath

_STEP = re.compile(r'\.?(?:\[(-?\d+)\]|\["([^"]*)"\]|([^.\[\]]+))')


def parse_path(text: str) -> JsonPath:
    """Reads `messages[0].content`, `messages.-1.content` or `metadata["a.b"]`."""
    path = text.strip().removeprefix("$")
    at = 0
    steps: list[str | int] = []
    while found := _STEP.match(path, at):
        steps.append(int(found[1]) if found[1] else found[3] or found[2])
        at = found.end()
    if not steps or at < len(path):
        raise UsageError(f"{text!r} is not a path. Write it like messages[-1].content.")
    return tuple(steps)


def read_value(body: bytes, path: JsonPath) -> bytes | None:
    """Returns the JSON text at the path, as it is written, or None if there is none."""
    start, end, rest = _locate(body, path)
    return None if rest else body[start:end]


def write_value(body: bytes, path: JsonPath, value: str) -> bytes:
    """Sets the value at the path to this JSON text.

    A missing key is added, and an index just past the end appends.
    """
    start, end, rest = _locate(body, path)
    if not rest:
        return body[:start] + value.encode() + body[end:]
    for step in reversed(rest[1:]):
        value = f"{{{jsontext.dumps(str(step))}:{value}}}"
    if body.startswith(b"{", start):
        value = f"{jsontext.dumps(str(rest[0]))}:{value}"
    last = start + len(body[start : end - 1].rstrip())
    if last > start + 1:  # The object or list is not empty.
        value = f",{value}"
    return body[:last] + value.encode() + body[last:]


def insert_item(body: bytes, path: JsonPath, index: int, value: str) -> bytes:
    """Puts JSON text into the list at `path`, before the item that now has this index."""
    start, _, rest = _locate(body, (*path, index))
    if rest:
        return write_value(body, (*path, index), value)
    return body[:start] + value.encode() + b"," + body[start:]


def remove_value(body: bytes, path: JsonPath) -> bytes:
    """Takes out a list's item or an object's member, and one comma with it."""
    start, _, rest = _locate(body, path[:-1])
    if rest:
        return body
    scanner = jsontext.Scanner(body)
    previous_end = None
    for key, _, end in scanner.children(start):
        if key == path[-1]:
            if previous_end is not None:
                return body[:previous_end] + body[end:]
            return body[: scanner.skip_space(start + 1)] + body[scanner.next_child(end) or end :]
        previous_end = end
    return body


def _locate(body: bytes, path: JsonPath) -> tuple[int, int, JsonPath]:
    """Returns the start and end of the deepest value on the path, and the steps left over."""
    scanner = jsontext.Scanner(body)
    try:
        start = scanner.skip_space(0)
        end = scanner.value_end(start)
    except ValueError as error:
        raise UsageError(f"The body is not JSON ({error}), so it has no paths.") from None
    for depth, step in enumerate(path):
        place = ".".join(map(str, path[:depth])) or "The body"
        if body[start] not in b"{[":
            raise UsageError(f"{place} is not an object or a list, so it has no {step!r}.")
        children = {key: (first, last) for key, first, last in scanner.children(start)}
        key: str | int
        if body.startswith(b"{", start):
            key = str(step)
        else:
            key = _index(step, len(children), place)
        if key not in children:
            return start, end, path[depth:]
        start, end = children[key]
    return start, end, ()


def _index(step: str | int, length: int, place: str) -> int:
    if not re.fullmatch(r"-?\d{1,9}", str(step)) or not -length <= int(step) <= length:
        raise UsageError(f"{place} is a list of {length}, so it has no item {step!r}.")
    index = int(step)
    if index < 0:
        index += length
    return index

"""A record's kind, model, status and the like, as words of the full-text index.

So one index answers any mix of fields and words, and a field costs a write one more word instead
of one more B-tree. Like the words, tags must be given again, unchanged, to delete a record.
"""

from functools import lru_cache
from operator import attrgetter

from mellow.records import Record

TAG_MARK = "\U0010fffd"
"""A private-use character. Recorded text loses it on its way into the index."""
TAGGED_FIELDS = (
    "kind", "source", "outcome", "locality", "status", "method", "host", "provider", "model",
    "finish_reason", "agent", "tool",
)  # fmt: skip
_tagged_values = attrgetter(*TAGGED_FIELDS)


def tags_of(record: Record) -> bytes:
    return _tags(_tagged_values(record))


def tag(field: str, value: object) -> str:
    """In hexadecimal, so that any value is one word. ASCII letters lose their case."""
    return f"{TAG_MARK}{field.replace('_', '')}x{str(value).encode().lower().hex()}"


def spellings(field: str, value: str) -> list[str]:
    """Each value by which a filter finds this one."""
    if field == "tool":
        return value.split(",")
    if field == "status" and len(value) == 3:
        return [value, f"{value[0]}xx"]
    if field == "host" and (address := value.rpartition(":"))[2].isdigit() and address[0]:
        return [address[0], value]
    return [value]


@lru_cache(maxsize=1024)
def _tags(values: tuple[object, ...]) -> bytes:
    return " ".join(
        tag(field, spelling)
        for field, value in zip(TAGGED_FIELDS, values, strict=True)
        if value is not None
        for spelling in spellings(field, str(value))
    ).encode()

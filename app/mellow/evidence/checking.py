"""Follows a chain link by link, and stops at the first record that does not fit."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from mellow.evidence.lines import Bare
from mellow.records import Entry
from mellow.store.chain import Link, Sealed, content_digest, leaf, next_hash

Problem = Literal["edited", "missing", "reordered", "cut off", "rebuilt", "not comparable"]


class Fault(Exception):
    """The chain does not verify. The message is a whole sentence that names the record."""

    def __init__(self, problem: Problem, seq: int | None, message: str) -> None:
        super().__init__(message)
        self.problem, self.seq = problem, seq


def edited(seq: int, reason: str) -> Fault:
    return Fault("edited", seq, f"Record #{seq} was edited: {reason}.")


def follow(
    start: Link, end: Link, items: Iterator[Sealed | Bare]
) -> Iterator[tuple[Link, Sealed | Bare]]:
    """Yields each item once it is known to fit, with its link."""
    link, unchecked_from = start, None
    for item in items:
        seq = link.seq + 1
        if item.seq != seq:
            raise _out_of_place(seq, item, items)
        if seq > end.seq:
            raise Fault("edited", seq, f"Record #{seq} was added after the end of the chain.")
        if isinstance(item, Bare):
            link, unchecked_from = Link(seq, next_hash(link.hash, item.leaf)), unchecked_from or seq
        else:
            _check(item, link, items, unchecked_from)
            link, unchecked_from = Link(seq, item.hash), None
        yield link, item
    if link.seq < end.seq:
        raise cut_off(link.seq, end.seq)
    if link != end:
        raise edited(end.seq, "the chain does not end with the hash that is stated for it")


def cut_off(last: int, expected: int, witness: str = "it should go") -> Fault:
    reason = f"the chain stops before it, but {witness} on to #{expected}"
    return Fault("cut off", last + 1, f"Record #{last + 1} was cut off: {reason}.")


def _check(
    item: Sealed, previous: Link, rest: Iterator[Sealed | Bare], unchecked_from: int | None
) -> None:
    seq = item.seq
    content = None if item.is_remasked else item.content
    try:
        content_fits = not content or item.digest == content_digest(
            Entry(item.record, content), item.salt
        )
    except TypeError:
        content_fits = False
    if not content_fits:
        raise edited(seq, "its content does not match its digest")
    if item.record.observed_parent_id is not None and not item.record.inferred:
        raise edited(seq, "it has an observed_parent_id, though nothing about it was inferred")
    if _fits(item, previous):
        return
    if _comes_later(previous, rest):
        raise Fault("reordered", seq, f"Record #{seq} was reordered: it stands later in the chain.")
    if unchecked_from:
        before = f"a left-out record before it, from #{unchecked_from} on,"
        raise Fault("edited", seq, f"Record #{seq} or {before} was edited.")
    raise edited(seq, "its fields do not match its hash")


def _fits(item: Sealed, previous: Link) -> bool:
    """Whether the record was chained right after this link, whatever seq it now claims."""
    record = item.record
    if record.seq != previous.seq + 1:
        record = record._replace(seq=previous.seq + 1)
    try:
        return item.hash == next_hash(previous.hash, item.leaf or leaf(record, item.digest))
    except (TypeError, AttributeError):  # A column holds a type that Mellow never writes.
        return False


def _comes_later(previous: Link, rest: Iterator[Sealed | Bare]) -> bool:
    later = _readable(rest)
    return any(isinstance(item, Sealed) and _fits(item, previous) for item in later)


def _out_of_place(seq: int, found: Sealed | Bare, rest: Iterator[Sealed | Bare]) -> Fault:
    if found.seq < seq:
        message = f"Record #{found.seq} was reordered or repeated: it stands after #{seq - 1}."
        return Fault("reordered", found.seq, message)
    if any(item.seq == seq for item in _readable(rest)):
        return Fault(
            "reordered", seq, f"Record #{seq} was reordered: it stands after #{found.seq}."
        )
    return Fault("missing", seq, f"Record #{seq} is missing: the next one is #{found.seq}.")


def _readable(items: Iterator[Sealed | Bare]) -> Iterator[Sealed | Bare]:
    """While looking ahead, a later fault must not take the place of the first."""
    with suppress(Fault):
        yield from items

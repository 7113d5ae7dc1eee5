"""A request's versions: what each send was, what it changed, and what came back."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter

from mellow.analysis.diff import diff_words
from mellow.base.errors import MellowError
from mellow.base.home import Home, write_private
from mellow.base.records import Entry, Record
from mellow.base.text import one_line
from mellow.capture.events import Streamed
from mellow.capture.masking import Masker
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.fields.field import Field
from mellow.replay.pingmate.fields.pages import own_fields, pages_of
from mellow.replay.pingmate.models import Target, target_of
from mellow.store.filters import parse_filter, quote
from mellow.store.read.reader import LogReader

MOST_VERSIONS = 50
_QUOTED_LENGTH = 40


@dataclass(slots=True, eq=False)
class Answer:
    """One response to a version. A version that went to several models has one from each."""

    model: str
    """Empty unless it is a model call."""
    record: Record | None = None
    """None until the request has started."""
    entry: Entry | None = None
    """None until it has ended."""
    streamed: Streamed | None = None

    @classmethod
    def of(cls, entry: Entry) -> "Answer":
        record = entry.record
        model = ""
        if record.model:
            model = "/".join(filter(None, (record.provider, record.model)))
        return cls(model, record, entry)


@dataclass(slots=True, eq=False)
class Version:
    """One send of a request. Number 0 is the recorded request that it began as."""

    number: int
    draft: Draft
    answers: list[Answer]
    parent: int | None = None
    """The version that was edited into this one."""
    change: str = ""
    targets: Sequence[Target] = ()
    """The models that it went to, if they were several."""

    @property
    def name(self) -> str:
        return f"v{self.number}" if self.number else "original"


@dataclass(frozen=True, slots=True)
class _Stored:
    """A version on disk. Its content is in the log, and so follows the log's policy."""

    __pydantic_config__ = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    number: int
    parent: int | None
    records: list[str]
    template: Draft | None = None
    """Only for a request with {{variables}}, of which the log has just the values."""


@dataclass(slots=True)
class Versions:
    """The versions of one request, the oldest first."""

    base: Draft = field(default_factory=Draft)
    all: list[Version] = field(default_factory=list)
    current: Version | None = None
    """The version that the editor's draft comes from."""

    def numbered(self, number: int | None) -> Version | None:
        return next((version for version in self.all if version.number == number), None)

    def add(self, draft: Draft, answers: list[Answer], targets: Sequence[Target] = ()) -> Version:
        """Adds a send, as a change to the current version."""
        number = self.all[-1].number + 1 if self.all else 1
        parent = self.current.number if self.current else None
        version = Version(number, draft, answers, parent, targets=targets)
        version.change = self.change_in(version)
        self.all.append(version)
        if len(self.all) > MOST_VERSIONS:
            del self.all[1]
        self.current = version
        return version

    def change_in(self, version: Version) -> str:
        """What a version changed, in a few words."""
        parent = self.numbered(version.parent)
        before = parent.draft if parent else self.base
        changes = list(changes_between(before, version.draft)) if before.url else []
        models = {answer.model for answer in version.answers}
        if len(models) > 1 and (not parent or models != {one.model for one in parent.answers}):
            changes.append(f"on {len(models)} models")
        elif len(models) == 1 and parent and len(parent.answers) > 1:
            changes.append(f"only on {version.answers[0].model}")
        if parent is None:
            return ", ".join(changes) or "first send"
        text = ", ".join(changes) or "no change"
        if parent.number != version.number - 1:
            return f"from {parent.name}: {text}"
        return text


def changes_between(before: Draft, after: Draft) -> Iterator[str]:
    """Each difference between two drafts, such as `system +"Be brief."`."""
    if before == after:
        return
    if before.method != after.method:
        yield f"{before.method}→{after.method}"
    old_target = target_of(before)
    new_target = target_of(after)
    if old_target and new_target and old_target.model != new_target.model:
        yield f"model {old_target.model}→{new_target.model}"
    old_address = before.url.partition("?")[0]
    new_address = after.url.partition("?")[0]
    if old_address != new_address:
        yield f"url {_words_changed(old_address, new_address)}"
    old = list(own_fields(before, pages_of(before)))
    new = list(own_fields(after, pages_of(after)))
    removed = _without(old, new)
    changed = _without(new, old)
    # A message's JSON holds its text too, so one edit would be told twice.
    reworded = {one.message_index for one in changed if one.key.startswith("text")}
    for added in changed:
        earlier = next((one for one in removed if one.label == added.label), None)
        if earlier is None:
            yield f"+{added.label} {_quoted(added.summary or added.text)}"
            continue
        removed.remove(earlier)
        if added.key.startswith("json") and added.message_index in reworded:
            continue
        if added.text != earlier.text:
            yield f"{added.label} {_words_changed(earlier.text, added.text)}"
        else:
            yield f"{added.label} {_quoted(added.summary)}"
    for dropped in removed:
        yield f"−{dropped.label}"


def _without(fields: list[Field], others: list[Field]) -> list[Field]:
    """The fields that have no equal among the others. Two equal messages count twice."""
    values = [other.value for other in others]
    left = []
    for one in fields:
        if one.value in values:
            values.remove(one.value)
        else:
            left.append(one)
    return left


def _words_changed(before: str, after: str) -> str:
    if max(len(before), len(after)) <= _QUOTED_LENGTH and len(f"{before} {after}".split()) == 2:
        return f"{before}→{after}"
    first, *others = [edit for edit in diff_words(before, after) if edit.is_change]
    if not first.before.strip() and not first.after.strip():
        text = "spacing"
    elif not first.before.strip():
        text = f"+{_quoted(first.after)}"
    elif not first.after.strip():
        text = f"−{_quoted(first.before)}"
    else:
        text = f"{_quoted(first.before)}→{_quoted(first.after)}"
    if others:
        return f"{text} and {len(others)} more"
    return text


def _quoted(text: str) -> str:
    return f'"{one_line(text, _QUOTED_LENGTH)}"'


class VersionFiles:
    """The folder that says which records are the versions of which request."""

    def __init__(self, home: Home, log: LogReader, masker: Masker) -> None:
        self._folder = home.data_folder / "versions"
        self._log = log
        self._masker = masker

    async def load(self, key: str, base: Draft, original: Entry | None) -> Versions:
        """A request's versions. Those whose records have left the log are left out."""
        versions = Versions(base)
        if original:
            versions.current = Version(0, base, [Answer.of(original)], change="as recorded")
            versions.all.append(versions.current)
        for stored in self._read(key) or await self._replays_of(original):
            with suppress(MellowError):
                versions.all.append(await self._version(stored, base))
        for version in versions.all:
            if version.number:
                version.change = await asyncio.to_thread(versions.change_in, version)
        return versions

    def save(self, key: str, versions: Versions) -> None:
        stored = []
        for version in versions.all:
            records = [answer.record.id for answer in version.answers if answer.record]
            template = None
            if version.draft.references():
                template = replace(version.draft.masked(self._masker), variables={})
            if version.number and records:
                stored.append(_Stored(version.number, version.parent, records, template))
        if stored:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            write_private(self._file(key), _adapter().dump_json(stored, warnings=False))

    async def _version(self, stored: _Stored, base: Draft) -> Version:
        entries = [await self._log.entry(await self._log.find(id)) for id in stored.records]
        draft = stored.template or await self._draft_of(entries[0], base)
        draft = replace(draft, name=base.name, file=base.file, variables=base.variables)
        return Version(stored.number, draft, list(map(Answer.of, entries)), stored.parent)

    async def _draft_of(self, entry: Entry, base: Draft) -> Draft:
        # The record of a redirect hangs under the one before it.
        while entry.record.parent_id and not entry.record.inferred:
            entry = await self._log.entry(await self._log.find(entry.record.parent_id))
        draft = replace(Draft.of(entry), options=base.options)
        # Masks are tied to the host of a draft's original, so another host keeps its own record.
        if base.original and base.original.host == entry.record.host:
            return replace(draft, original=base.original)
        if not base.original and not draft.masks:
            return replace(draft, original=None)
        return draft

    async def _replays_of(self, original: Entry | None) -> list[_Stored]:
        """A recorded request's replays, such as those of `mellow replay`, as its first versions."""
        if original is None:
            return []
        replays = parse_filter(f"source:pingmate replay_of:{quote(original.record.id)}")
        records = await self._log.page(replays, limit=MOST_VERSIONS - 1)
        return [_Stored(index + 1, index, [record.id]) for index, record in enumerate(records)]

    def _read(self, key: str) -> list[_Stored]:
        with suppress(OSError, ValueError):
            return _adapter().validate_json(self._file(key).read_bytes())
        return []

    def _file(self, key: str) -> Path:
        return self._folder / f"{key}.json"


@cache
def _adapter() -> TypeAdapter[list[_Stored]]:
    return TypeAdapter(list[_Stored])

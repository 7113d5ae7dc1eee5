"""Changes a run's labels, and finds the case that a run without one has."""

from dataclasses import replace
from typing import TYPE_CHECKING

from mellow.base.labels import Labels
from mellow.base.records import Content, Entry, Payload, Record, new_id
from mellow.base.text import well_formed
from mellow.base.units import now
from mellow.capture.programs import users_words
from mellow.dialects.conversation import Text
from mellow.dialects.reading import conversation_of
from mellow.store.read.labels import RunLabels
from mellow.store.read.reader import LogReader

if TYPE_CHECKING:
    from mellow.core import Core


async def label_run(core: "Core", trace_id: str, change: Labels, note: str = "") -> str:
    """Records a change to a run's labels, and returns a sentence that says what it was."""
    masker = core.capture.caught_up_masker()
    if change.case:
        change = replace(change, case=masker.text(change.case))
    note = masker.text(well_formed(note).strip())
    title = f"Run {trace_id[:8]}: {_described(change)}"
    # Outside the trace, which would otherwise seem to last until now.
    record = Record(
        id=new_id(),
        started_us=now(),
        kind="system",
        source="system",
        summary="",
        outcome="ok",
        tool="label",
        labels=change.stored(trace_id),
    )
    record = record.with_label(title).with_gist(note)
    await core.recorder.record(Entry(record, Content(response=Payload(body=note.encode()))))
    return f"{title}."


def _described(change: Labels) -> str:
    parts = []
    if change.judged_by:
        parts.append({True: "passed", False: "failed", None: "no verdict"}[change.passed])
    if change.tags:
        parts.append(f"tagged {', '.join(change.tags)}")
    elif change.tags is not None:
        parts.append("no tags")
    if change.case:
        parts.append(f"case {change.case}")
    return "; ".join(parts)


async def with_whole_case(log: LogReader, labels: RunLabels) -> RunLabels:
    """The labels with all of the first question. A list has only one line of it."""
    if labels.given_case:
        return labels
    first_call = await log.entry_at(labels.first_call_seq)
    conversation = conversation_of(first_call) if first_call else None
    if conversation:
        for message in reversed(conversation.messages):
            words = users_words([part.text for part in message.parts if isinstance(part, Text)])
            if message.role == "user" and words:
                return replace(labels, question=well_formed(words))
    return labels

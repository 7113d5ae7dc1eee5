"""Checks that the log, or an export of it, is as it was recorded."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.text import first_few, plural, visible, well_formed
from mellow.formats.background import in_thread
from mellow.formats.jsonl import OmittedRecord
from mellow.formats.jsonl_reader import ExportFile, Fault, cut_off, edited, follow
from mellow.store.chain import ChainedRecord, Link
from mellow.store.errors import as_log_errors
from mellow.store.locks import pruning_lock
from mellow.store.read.chain_reader import ChainReader, DamagedContent, Extent
from mellow.store.read.reader import LogReader
from mellow.store.retention.pruning import Progress

_MAX_NAMED = 10
_SCOPE = (
    "This checks integrity: that the records are as they were recorded, apart from their costs, "
    "roles and inferred links. "
    "It does not say whether an answer was right."
)


@dataclass(slots=True)
class Verdict:
    """The result of verifying a log or an export. `subject` names which."""

    subject: str
    records: int = 0
    """How many were found intact, before any fault."""
    left_out: int = 0
    remasked: list[int] = field(default_factory=list)
    """The records in which the export masked more than the log. Their content is not checked."""
    start: Link | None = None
    """The link before the first record."""
    end: Link | None = None
    """The last link that was found intact."""
    fault: Fault | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.fault is None

    def lines(self) -> list[str]:
        """Describes the result for the user."""
        if self.fault:
            found = [f"{self.subject} does not verify.", str(self.fault)]
        elif self.start and self.end and self.records:
            span = f"{plural(self.records, 'record')}, #{self.start.seq + 1} to #{self.end.seq}"
            state = "intact as far as it can be checked" if self.remasked else "intact"
            found = [f"{self.subject} is {state}: {span}.", f"Last hash: {self.end.hash.hex()}"]
        else:
            found = [f"{self.subject} is intact, and empty."]
        return list(map(visible, [*found, *self.notes, _SCOPE]))

    def as_json(self) -> Json:
        fault = None
        if self.fault:
            fault = {
                "problem": self.fault.problem,
                "seq": self.fault.seq,
                "message": str(self.fault),
            }
        return {
            "ok": self.ok,
            "records": self.records,
            "left_out": self.left_out,
            "remasked": self.remasked,
            "first_seq": self.start.seq + 1 if self.start and self.records else None,
            "last_seq": self.end.seq if self.end else None,
            "last_hash": self.end.hash.hex() if self.end else None,
            "fault": fault,
            "notes": [*self.notes, _SCOPE],
        }

    def counted(
        self, start: Link, checked: Iterator[tuple[Link, ChainedRecord | OmittedRecord]]
    ) -> Iterator[Link]:
        """Yields the start and each checked link, and counts the records on the way."""
        self.start = start
        yield start
        for link, item in checked:
            self.end = link
            if isinstance(item, OmittedRecord):
                self.left_out += 1
            else:
                self.records += 1
                if item.is_remasked:
                    self.remasked.append(item.seq)
            yield link


async def verify_log(
    log: LogReader, *, against: Path | None = None, progress: Progress | None = None
) -> Verdict:
    """Checks the whole log's chain, and compares it with the earlier export `against`."""

    def work(report: Progress) -> Verdict:
        verdict = Verdict("The log")
        with ChainReader.open(log.path) as reader:
            extent = reader.extent()
            if not extent.kept_head and extent.head.seq:
                verdict.notes.append(
                    "The head file is missing, so records cut off the end would not be noticed."
                )
            links = verdict.counted(extent.anchor, _checked_log(reader, extent, report))
            return _run_checks(verdict, links, against, report, is_whole_log=True)

    with as_log_errors(log.path):
        async with pruning_lock(log.path, shared=True):
            return await in_thread(work, progress)


async def verify_export(
    path: Path, *, against: Path | None = None, progress: Progress | None = None
) -> Verdict:
    """Checks an export's chain, and compares it with the earlier export `against`."""

    def work(report: Progress) -> Verdict:
        verdict = Verdict(well_formed(str(path)))
        with ExportFile.open(path, report) as file:
            links = verdict.counted(file.manifest.chain.start, file.checked())
            _run_checks(verdict, links, against, report, is_whole_log=False)
        if verdict.ok and verdict.left_out:
            verdict.notes.append(f"Left out in between: {plural(verdict.left_out, 'record')}.")
        if verdict.remasked:
            verdict.notes.append(_remasked_note(verdict.remasked))
        if not file.manifest.content:
            verdict.notes.append("It holds no content, so only metadata was checked.")
        if file.is_in_a_report:
            verdict.notes.append("Only the report's records were checked, and not its text.")
        if file.output_differs:
            verdict.notes.append(
                f"Some `output` fields, written by Mellow {file.manifest.version}, are not what "
                "this version reads from the responses. Rely on `response.body`."
            )
        return verdict

    with as_log_errors(path):
        return await in_thread(work, progress)


def _remasked_note(seqs: list[int]) -> str:
    named = first_few([f"#{seq}" for seq in seqs], _MAX_NAMED)
    return (
        f"The export masked a secret that the log holds in clear in {named}. "
        "There the place in the chain was checked, but the content could not be."
    )


def _run_checks(
    verdict: Verdict,
    links: Iterator[Link],
    against: Path | None,
    report: Progress,
    *,
    is_whole_log: bool,
) -> Verdict:
    """Reads all the links, which checks them, and puts the first fault in the verdict."""
    try:
        if against:
            with ExportFile.open(against, lambda done, total: report(0, 0)) as earlier:
                verdict.notes.append(_compare(links, earlier, is_whole_log))
        for _ in links:
            pass
    except Fault as fault:
        verdict.fault = fault
    return verdict


def _compare(links: Iterator[Link], earlier: ExportFile, is_whole_log: bool) -> str:
    """Checks that the links agree with an earlier export's, and returns a note that they do.

    A hash covers all that came before it, so a rebuilt chain cannot share one.
    """
    earlier_links = _links_of(earlier)
    name = earlier.path
    earlier_link = next(earlier_links, None)
    last = 0
    matched = 0
    for link in links:
        last = link.seq
        while earlier_link and earlier_link.seq < link.seq:
            earlier_link = next(earlier_links, None)
        if earlier_link and earlier_link.seq == link.seq and link.seq:
            if earlier_link != link:
                which = f"Record #{last}"
                if not matched and last != 1:
                    which += " or an earlier one"
                message = (
                    f"{which} is not as {name} has it: the chain was rebuilt, or is another log's."
                )
                raise Fault("rebuilt", last, message)
            matched = last
    if is_whole_log and last < earlier.manifest.chain.last_seq:
        raise cut_off(last, earlier.manifest.chain.last_seq, f"{name} goes")
    if not matched:
        message = f"It has no record in common with {name}, so the two cannot be compared."
        raise Fault("not comparable", None, message)
    return f"It agrees with {name} on everything up to #{matched}."


def _links_of(earlier: ExportFile) -> Iterator[Link]:
    yield earlier.manifest.chain.start
    try:
        for link, _ in earlier.checked():
            yield link
    except Fault as fault:
        message = f"{earlier.path} cannot vouch for it, as it does not verify itself. {fault}"
        raise Fault("not comparable", None, message) from None


def _checked_log(
    log: ChainReader, extent: Extent, report: Progress
) -> Iterator[tuple[Link, ChainedRecord | OmittedRecord]]:
    """Yields the log's records as they verify. Raises Fault at the first that does not."""
    anchor, head, file_head, lowest, highest = extent

    def with_content() -> Iterator[ChainedRecord]:
        first = anchor.seq if lowest is None else min(anchor.seq, lowest - 1)
        for chained in log.records(first, highest or 0):
            try:
                yield chained._replace(content=log.content(chained.seq))
            except DamagedContent:
                raise edited(chained.seq, "its content is missing or damaged") from None
            report(chained.seq - anchor.seq, head.seq - anchor.seq)

    pruned_through = 0
    for link, item in follow(anchor, head, with_content()):
        if file_head and link.seq == file_head.seq and link != file_head:
            message = f"Record #{link.seq} or an earlier one is not as the head file has it"
            raise Fault("rebuilt", link.seq, f"{message}: the chain was rebuilt.")
        if isinstance(item, ChainedRecord) and item.record.source == "system":
            pruned_through = max(pruned_through, _check_system_record(item))
        yield link, item
    if file_head and file_head.seq > head.seq:
        raise cut_off(head.seq, file_head.seq, "the head file says that it went")
    if anchor.seq > pruned_through:
        first = pruned_through + 1
        message = f"the log starts at #{anchor.seq + 1}, and no pruning accounts for that"
        raise Fault("missing", first, f"Record #{first} is missing: {message}.")


def _check_system_record(chained: ChainedRecord) -> int:
    """Raises Fault for a record of a gap. Returns the last seq that it says was pruned, or 0."""
    action = chained.record.tool
    response = chained.content.response if chained.content else None
    if action == "gap":
        message = f"Record #{chained.seq} was cut off or replaced. {chained.record.summary}."
        raise Fault("cut off", chained.seq, message)
    if action in ("prune", "clear") and response:
        with suppress(ValueError, KeyError, TypeError):
            return int(jsontext.loads(response.body)["through_seq"])
    return 0

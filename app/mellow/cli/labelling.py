"""The options of `mellow trace` that label runs: `--mark`, `--tag`, `--untag` and `--case`."""

from dataclasses import dataclass, replace

from mellow.analysis.traces import find_trace, is_filter, label_run
from mellow.base.errors import UsageError
from mellow.base.labels import Labels, checked_tags
from mellow.cli.output import print_json, print_stderr
from mellow.cli.running import recording
from mellow.store.filters import parse_filter
from mellow.store.read.labels import labels_of, runs_matching
from mellow.store.read.traces import long_running

_VERDICTS = {"passed": True, "failed": False, "none": None}


@dataclass(frozen=True, slots=True)
class LabelOptions:
    """What the user asked to change."""

    mark: str | None
    note: str
    tags: list[str]
    untags: list[str]
    case: str | None

    def change(self, present_tags: tuple[str, ...]) -> Labels:
        """The change to a run that has these tags."""
        change = Labels.typed(case=self.case)
        if self.mark:
            change = replace(change, passed=_VERDICTS[self.mark], judged_by="user")
        if self.tags or self.untags:
            unwanted = {tag.casefold() for tag in checked_tags(self.untags)}
            tags = checked_tags([*present_tags, *self.tags])
            kept = [tag for tag in tags if tag.casefold() not in unwanted]
            change = replace(change, tags=tuple(kept))
        return change


async def label_runs(reference: str, options: LabelOptions, as_json: bool) -> None:
    """Labels one run, or each run that a filter matches."""
    async with recording() as core:
        if is_filter(reference):
            trace_ids = await runs_matching(core.log, parse_filter(reference))
        else:
            trace_ids = [await find_trace(core.log, reference, await long_running(core.log))]
        if not trace_ids:
            raise UsageError("No trace matches, so nothing was labelled.")
        for trace_id, labels in (await labels_of(core.log, trace_ids)).items():
            done = await label_run(core, trace_id, options.change(labels.tags), options.note)
            if not as_json:
                print_stderr(done)
        if as_json:
            for trace_id, labels in (await labels_of(core.log, trace_ids)).items():
                print_json({"trace_id": trace_id} | labels.as_json())

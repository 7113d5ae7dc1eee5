"""Finds the passing runs of a run's case."""

from collections.abc import Sequence

from mellow.analysis.findings.conduct import Conduct, load_conduct
from mellow.analysis.traces import with_whole_case
from mellow.base.errors import MellowError
from mellow.store.read.labels import RunLabels, labels_of, passing_runs
from mellow.store.read.reader import LogReader

MAX_GOOD_RUNS = 8
_MAX_CANDIDATES = 64
_MAX_CACHED_RUNS = 32


class GoodRuns:
    """The log's passing runs, by case. It keeps those that it read last."""

    def __init__(self, log: LogReader) -> None:
        self._log = log
        self._by_case: dict[str | None, list[str]] | None = None
        self._labels: dict[str, RunLabels] = {}
        self._conducts: dict[str, Conduct] = {}

    async def examples_for(self, trace_id: str) -> list[Conduct]:
        """The latest passing runs of this run's case, without the run itself."""
        own = (await self.labels([trace_id]))[trace_id]
        if own.case is None:
            return []
        others = [one for one in await self._passing(own.case) if one != trace_id]
        good: list[Conduct] = []
        for other, labels in (await self.labels(others[:_MAX_CANDIDATES])).items():
            if len(good) < MAX_GOOD_RUNS and await self._is_an_example_for(labels, own):
                try:
                    good.append(await self.conduct(other))
                except MellowError:
                    continue  # It is damaged, or was pruned.
        return good

    async def labels(self, trace_ids: Sequence[str]) -> dict[str, RunLabels]:
        unread = [one for one in trace_ids if one not in self._labels]
        if unread:
            self._labels |= await labels_of(self._log, unread)
        return {one: self._labels[one] for one in trace_ids}

    async def conduct(self, trace_id: str) -> Conduct:
        """What a run did. Raises as `load_conduct` does."""
        conduct = self._conducts.pop(trace_id, None) or await load_conduct(self._log, trace_id)
        self._conducts[trace_id] = conduct
        if len(self._conducts) > _MAX_CACHED_RUNS:
            del self._conducts[next(iter(self._conducts))]
        return conduct

    async def _passing(self, case: str) -> list[str]:
        if self._by_case is None:
            self._by_case = {}
            for trace_id, own_case in await passing_runs(self._log):
                self._by_case.setdefault(own_case, []).append(trace_id)
        return self._by_case.get(case, [])

    async def _is_an_example_for(self, other: RunLabels, own: RunLabels) -> bool:
        # Most agents exit with 0 whatever they did, which is better only than a run that failed.
        if other.judged_by == "exit status" and own.passed is not False:
            return False
        if own.given_case or other.given_case or not (own.question or "").endswith("…"):
            return True
        # Without a name, a case is the first question, of which a record has only the start.
        whole = await with_whole_case(self._log, own)
        return whole.case == (await with_whole_case(self._log, other)).case

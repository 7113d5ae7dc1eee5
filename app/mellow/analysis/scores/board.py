"""The scores of all that a filter matches, kept up to date by reading only what is new."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from mellow.analysis.scores.models import ModelCounts, ModelScore
from mellow.analysis.scores.parameters import Checker
from mellow.analysis.scores.ratings import Ratings
from mellow.analysis.scores.tools import SelectionScore, ToolCounts, ToolScore
from mellow.store.filters import Filter
from mellow.store.read.reader import LogReader
from mellow.store.read.scoring import REACH, model_rows, tool_rows
from mellow.store.read.statistics import PROGRESS
from mellow.store.retention.pruning import Progress

_RECORDS_PER_QUERY = 50_000


class Board(NamedTuple):
    """The scores of tools and of models, the most used first."""

    tools: list[ToolScore]
    models: list[ModelScore]


class _Counts(NamedTuple):
    tools: Mapping[str, ToolCounts]
    models: Mapping[str, ModelCounts]


class Scorer:
    """Scores the records that a filter matches."""

    def __init__(self, log: LogReader, condition: Filter, *, after_seq: int = 0) -> None:
        self._log = log
        self._condition = condition
        self._after_seq = after_seq
        self._lock = asyncio.Lock()
        self._reset(0)

    async def refresh(self, progress: Progress | None = None) -> Board:
        """The scores as of now. A call that is cancelled keeps what it has counted for the next."""
        async with self._lock:
            counts = await self._count_up_to(await self._settle(progress))
            await self.ratings.catch_up()
            selections = self.ratings.by_tool()
            newest_calls = {name: tool.newest for name, tool in counts.tools.items()}
            parameters = await self._checker.check(newest_calls)
        tools = [
            ToolScore(name, tool, parameters[name], selections.get(name, SelectionScore()))
            for name, tool in counts.tools.items()
        ]
        models = [ModelScore.of(key, model) for key, model in counts.models.items()]
        return Board(sorted(tools, key=_by_use), sorted(models, key=_by_use))

    def _reset(self, anchor: int) -> None:
        self._anchor = anchor
        self._settled_to = self._after_seq
        self._settled = _Counts({}, {})
        self._checker = Checker(self._log)
        self.ratings = Ratings(self._log, self._condition)

    async def _settle(self, progress: Progress | None) -> int:
        """Adds all but the newest records to the settled counts, and returns the log's last seq.

        The newest are counted anew each time: a span may yet replace an inferred call.
        """
        while True:
            [(anchor, head, next_seq)] = await self._log.query(PROGRESS, self._settled_to)
            if anchor != self._anchor or head < self._settled_to - self._after_seq:
                self._reset(anchor)  # The log was pruned or replaced.
            elif head - REACH - self._settled_to < REACH // 4:
                return int(head)
            else:
                # An opened export may have long gaps between its seqs.
                up_to = min(head - REACH, (next_seq or head) + _RECORDS_PER_QUERY)
                self._settled = await self._count_up_to(up_to)
                self._settled_to = up_to
                if progress:
                    progress(up_to - anchor, head - anchor)

    async def _count_up_to(self, up_to: int) -> _Counts:
        """The settled counts, plus those of the records after them up to this seq."""
        seqs = range(self._settled_to + 1, up_to + 1)
        of_tools, of_models = await asyncio.gather(
            tool_rows(self._log, self._condition, seqs),
            model_rows(self._log, self._condition, seqs),
        )
        tools = dict(self._settled.tools)
        models = dict(self._settled.models)
        for name, tool in ToolCounts.of(of_tools).items():
            tools[name] = tools.get(name, ToolCounts()).plus(tool)
            await asyncio.sleep(0)
        for name, model in ModelCounts.of(of_models).items():
            models[name] = models.get(name, ModelCounts()).plus(model)
            await asyncio.sleep(0)
        return _Counts(tools, models)


def _by_use(score: ToolScore | ModelScore) -> tuple[int, str]:
    return -score.calls, score.name

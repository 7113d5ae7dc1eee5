"""The scores of all that a filter matches, kept up to date by reading only what is new."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from mellow.analysis.scores.models import ModelCounts, ModelScore
from mellow.analysis.scores.parameters import Checker
from mellow.analysis.scores.ratings import Ratings
from mellow.analysis.scores.tools import SelectionScore, ToolCounts, ToolScore
from mellow.store.filters.tree import Filter
from mellow.store.read.reader import LogReader
from mellow.store.read.scoring import REACH, model_rows, tool_rows
from mellow.store.read.statistics import PROGRESS
from mellow.store.retention.pruning import Progress

_RECORDS_A_QUERY = 50_000


class Board(NamedTuple):
    """The most used first."""

    tools: list[ToolScore]
    models: list[ModelScore]


class _Counts(NamedTuple):
    tools: Mapping[str, ToolCounts]
    models: Mapping[str, ModelCounts]


class Scorer:
    def __init__(self, log: LogReader, condition: Filter, *, after_seq: int = 0) -> None:
        self._log, self._condition, self._after_seq = log, condition, after_seq
        self._turn = asyncio.Lock()
        self._start_again(0)

    async def refresh(self, progress: Progress | None = None) -> Board:
        """A call that is cancelled keeps what it has counted for the next."""
        async with self._turn:
            counts = await self._with_more(await self._settle(progress))
            await self.rulings.catch_up()
            selections = self.rulings.by_tool()
            parameters = await self._checker.check({n: c.newest for n, c in counts.tools.items()})
        tools = [
            ToolScore(name, tool, parameters[name], selections.get(name, SelectionScore()))
            for name, tool in counts.tools.items()
        ]
        models = [ModelScore.of(key, model) for key, model in counts.models.items()]
        return Board(sorted(tools, key=_by_use), sorted(models, key=_by_use))

    def _start_again(self, anchor: int) -> None:
        self._anchor, self._settled_to, self._settled = anchor, self._after_seq, _Counts({}, {})
        self._checker = Checker(self._log)
        self.rulings = Ratings(self._log, self._condition)

    async def _settle(self, progress: Progress | None) -> int:
        """Counts for good all but the newest records, whose twins may yet come. Gives the head."""
        while True:
            [(anchor, head, following)] = await self._log.query(PROGRESS, self._settled_to)
            if anchor != self._anchor or head < self._settled_to - self._after_seq:
                self._start_again(anchor)
            elif head - REACH - self._settled_to < REACH // 4:
                return int(head)
            else:
                # An opened export may have long gaps between its seqs.
                up_to = min(head - REACH, (following or head) + _RECORDS_A_QUERY)
                self._settled, self._settled_to = await self._with_more(up_to), up_to
                if progress:
                    progress(up_to - anchor, head - anchor)

    async def _with_more(self, up_to: int) -> _Counts:
        seqs = range(self._settled_to + 1, up_to + 1)
        rows = await asyncio.gather(
            tool_rows(self._log, self._condition, seqs),
            model_rows(self._log, self._condition, seqs),
        )
        tools, models = dict(self._settled.tools), dict(self._settled.models)
        for name, tool in ToolCounts.of(rows[0]).items():
            tools[name] = tools.get(name, ToolCounts()).plus(tool)
            await asyncio.sleep(0)
        for name, model in ModelCounts.of(rows[1]).items():
            models[name] = models.get(name, ModelCounts()).plus(model)
            await asyncio.sleep(0)
        return _Counts(tools, models)


def _by_use(score: ToolScore | ModelScore) -> tuple[int, str]:
    return -score.calls, score.name

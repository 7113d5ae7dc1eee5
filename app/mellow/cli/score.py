"""`mellow score`: scores tools and models, and marks or judges tool calls."""

import shutil
from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.text import Line, plural
from mellow.cli.output import JsonFlag, print_json, print_lines, print_stderr
from mellow.cli.records import FilterWords, read_filter
from mellow.cli.running import reading_log, run

if TYPE_CHECKING:
    from mellow.analysis.scores import Board, Mark
    from mellow.core import Core
    from mellow.store.filters import Filter

_MAX_DETAILED = 10
_MAX_WIDTH = 160
_HEIGHT = 20


def score(
    words: FilterWords = None,
    right: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Mark a tool call as the right choice.")
    ] = None,
    wrong: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Mark a tool call as the wrong choice.")
    ] = None,
    unmark: Annotated[list[str] | None, typer.Option(metavar="ID", help="Take a mark off.")] = None,
    judge: Annotated[
        str | None,
        typer.Option(
            metavar="PROVIDER/MODEL",
            help="Have this model judge the choice of tools. It is sent the recorded messages.",
        ),
    ] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, max=2**31, help="How many calls to judge.")
    ] = 50,
    as_json: JsonFlag = False,
) -> None:
    """Score the tools and models that a filter matches, or all."""
    condition = read_filter(words)
    marks: dict[Mark, list[str] | None] = {"right": right, "wrong": wrong, "unmarked": unmark}

    async def command() -> None:
        from mellow.analysis.scores import Scorer

        if judge is not None or any(marks.values()):
            await _mark_and_judge(marks, condition, judge, limit)
            if judge is None and not words and not as_json:
                return
        async with reading_log() as log:
            _show(await Scorer(log, condition).refresh(), bool(words), as_json)

    run(command())


async def _mark_and_judge(
    marks: "dict[Mark, list[str] | None]", condition: "Filter", judge: str | None, limit: int
) -> None:
    from mellow.analysis.scores import mark_call
    from mellow.base.home import Home
    from mellow.core import open_core

    async with open_core(Home.find()) as core:
        # All are looked up first, since `last` would come to mean a mark.
        found = [
            (await core.log.find(reference), mark)
            for mark in marks
            for reference in marks[mark] or ()
        ]
        for record, mark in found:
            print_stderr(await mark_call(core, record, mark))
        if judge is not None:
            await _judge(core, condition, judge, limit)


async def _judge(core: "Core", condition: "Filter", judge: str, limit: int) -> None:
    from mellow.analysis.scores import (
        NOTHING_TO_JUDGE,
        Scorer,
        calls_to_judge,
        judge_calls,
        judge_name,
    )

    judge = judge_name(judge)
    calls = await calls_to_judge(core, Scorer(core.log, condition), limit)
    if calls:
        print_stderr(f"Asking {judge} about {plural(len(calls), 'call')}…")
        print_stderr(str(await judge_calls(core, calls, judge)))
    else:
        print_stderr(NOTHING_TO_JUDGE)


def _show(board: "Board", is_filtered: bool, as_json: bool) -> None:
    from mellow.analysis.scores import board_json

    if as_json:
        print_json(board_json(board))
    elif board.tools or board.models:
        print_lines(_lines(board, min(shutil.get_terminal_size().columns, _MAX_WIDTH))[:-1])
        if max(len(board.tools), len(board.models)) > _MAX_DETAILED:
            print_stderr("For a row that is not shown in full, filter by tool:NAME or model:NAME.")
        if board.tools and not any(tool.selection.scored for tool in board.tools):
            print_stderr(
                "To score selection, use --right ID and --wrong ID, or --judge PROVIDER/MODEL."
            )
    elif is_filtered:
        print_stderr("No tool call or model call matches.")
    else:
        print_stderr(
            "There is nothing to score yet. Record a run with `mellow run -- python agent.py`."
        )


def _lines(board: "Board", width: int) -> list[Line]:
    from mellow.views.score_detail import telling_lines, tool_lines
    from mellow.views.scores import model_table, tool_table

    def with_heading(name: str, lines: list[Line]) -> list[Line]:
        return [[(f"── {name} ", "strong"), ("─" * (width - len(name) - 4), "muted")], *lines, ()]

    lines: list[Line] = []
    if board.tools:
        lines += [*tool_table(board.tools, width), ()]
    for tool in board.tools[:_MAX_DETAILED]:
        lines += with_heading(tool.name, tool_lines(tool, width, _HEIGHT))
    if board.models:
        lines += [*model_table(board.models, width), ()]
    for model in board.models[:_MAX_DETAILED]:
        plots = telling_lines(model, width)
        if plots:
            lines += with_heading(model.name, plots)
    return lines

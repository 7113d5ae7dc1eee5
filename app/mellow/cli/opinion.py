"""`mellow why --judge` and `--transcript`: a model's opinion of a run, and what it reads."""

from collections.abc import Sequence

from mellow.analysis.opinion import (
    MOST_TOKENS,
    Opinion,
    load_transcript,
    prepare_inquiry,
    prompt_for,
)
from mellow.base.errors import UsageError
from mellow.base.records import Record
from mellow.base.text import shell_word
from mellow.cli.output import print_json, print_lines, print_stderr, write
from mellow.cli.running import recording
from mellow.views.lines import BLANK
from mellow.views.opinion import opinion_lines


def trace_of(records: Sequence[Record]) -> str:
    if not records or not records[0].trace_id:
        raise UsageError("A judge reads a whole run. Name one that `mellow trace` lists.")
    return records[0].trace_id


async def print_transcript(trace_id: str, tokens: int | None, as_json: bool) -> None:
    async with recording() as core:
        transcript = await load_transcript(core.log, trace_id)
        prompt = prompt_for(core, transcript, tokens or MOST_TOKENS)
    if as_json:
        print_json({"trace_id": trace_id, "transcript": prompt})
    else:
        write(f"{prompt}\n".encode())


async def ask_judge(trace_id: str, model: str, tokens: int | None) -> Opinion:
    async with recording() as core:
        inquiry = await prepare_inquiry(core, trace_id, model, tokens)
        print_stderr(inquiry.announcement)
        return await inquiry.ask()


def print_opinion(opinion: Opinion, width: int) -> None:
    print_lines([BLANK, *opinion_lines(opinion, width)])
    if opinion.change:
        kind, text, step = opinion.change
        option = "--result" if kind == "result" else "--add-instructions"
        print_stderr(f"To try it: mellow fork {step.seq} {option}={shell_word(text)}")

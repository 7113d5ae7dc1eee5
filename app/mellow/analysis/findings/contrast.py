"""Sets a run beside good runs of the same task, and finds the first action that matters.

Two good runs seldom make the same calls. So only what all of them agree on is held against a run:
what they wrote, the values that they wrote, and the tools that they used.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

from mellow.analysis.findings.conduct import ClassifiedCall, Conduct
from mellow.analysis.findings.effects import is_file_tool
from mellow.analysis.findings.finding import Finding, distinct, lines, quote, try_again
from mellow.analysis.findings.results import is_empty, substance_of
from mellow.base import jsontext
from mellow.base.text import one_line
from mellow.capture.linking import command_of
from mellow.dialects.conversation import ToolCall

_PATH_KEYS = ("file_path", "filePath", "path", "absolute_path", "notebook_path")
_PATCHED_FILE = re.compile(r"\*\*\* (?:Update|Add|Delete) File: ([^\s\\\"]+)")
_FREE_TEXT_KEY = re.compile(
    r"(?i)(?:^|_)(?:subject|title|body|content|text|message|description|summary|reason|note|notes"
    r"|comment|memo|thought|justification|explanation|instruction|timeout\w*|workdir"
    r"|idempotency_?key|request_?id|nonce)$"
)
_COMMENTARY_KEY = re.compile(r"description|justification|explanation|instruction|timeout|workdir")
_MAX_WORDS_IN_A_VALUE = 3
_SHARE_SEEN = 0.9
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_NAMES_A_TIME = re.compile(
    r"(?i)\d[-/:]\d|\d(?:st|nd|rd|th| ?[ap]m)\b|day\b|tomorrow|tonight"
    rf"|\b(?:next|last) (?:week|month)|\b{_MONTH}\w*\.? \d\d?\b|\b\d\d? {_MONTH}"
)

Writes = dict[str, list[ClassifiedCall]]
"""A run's writes, by what they change."""


def contrast(run: Conduct, good: Sequence[Conduct]) -> list[Finding]:
    """The first write that differs, and the first skipped tool. There must be a good run."""
    if not is_comparable(run, good):
        return []
    found = _first_write_difference(run, good)
    # A single good run shows only one way to do the task. If both runs wrote the same, a skipped
    # lookup does not matter.
    is_same_outcome = len(good) == 1 and bool(good[0].writes) and not found
    return found + _skipped_tool(run, good, only_checks=is_same_outcome)


def is_comparable(run: Conduct, good: Sequence[Conduct]) -> bool:
    """Whether the run did anything, and the log has the content of all of them."""
    steps = (step for one in (run, *good) for step in one.run.timeline.steps)
    return run.last_step is not None and not any(step.record.withheld for step in steps)


def _first_write_difference(run: Conduct, good: Sequence[Conduct]) -> list[Finding]:
    writing_tools = {
        write.call.name for one in (run, *good) for write in one.writes if write.has_requests
    }
    own = _writes(run, writing_tools)
    theirs = [_writes(one, writing_tools) for one in good]
    found: list[Finding] = []
    for target, writes in own.items():
        others = [one[target] for one in theirs if target in one]
        if others:
            found += _differing_values(run, good, writes, others)
        else:
            found.append(_extra_write(run, good, writes[0]))
    for target, writes in theirs[0].items():
        if target not in own and all(target in one for one in theirs):
            found.append(_missing_write(run, good, writes[0]))
    found.sort(key=lambda finding: finding.records[0].started_us)
    return found[:1]


def _writes(run: Conduct, writing_tools: Collection[str]) -> Writes:
    """A run's writes, by what they change.

    `writing_tools` are known to write from their requests, which a fork's reused step lacks.
    """
    writes: Writes = defaultdict(list)
    for one in run.calls:
        is_known = not one.has_requests and one.call.name in writing_tools
        if one.has_worked and (one.effect == "write" or is_known):
            writes[_target(one.call)].append(one)
    return dict(writes)


def _target(call: ToolCall) -> str:
    """What a write changes: a file, whichever tool edits it, or else what its tool stands for."""
    arguments = call.parsed_arguments() or {}
    paths = [arguments[key] for key in _PATH_KEYS if isinstance(arguments.get(key), str)]
    paths += _PATCHED_FILE.findall(call.arguments)
    if paths:
        # Each run may have a folder of its own.
        return f"file {PurePosixPath(paths[0]).name}"
    return " ".join([call.name, *command_of(call).split()[:1]])


def _differing_values(
    run: Conduct,
    good: Sequence[Conduct],
    writes: Sequence[ClassifiedCall],
    others: Sequence[Sequence[ClassifiedCall]],
) -> Iterator[Finding]:
    """Compares the writes to one target, in the arguments on which the good runs agree."""
    if {one.call.name for one in writes} != {one.call.name for one in others[0]}:
        return
    values = [_values(write.call) for write in writes]
    theirs = [[_values(write.call) for write in one] for one in others]
    free = set()
    if len(others) == 1:
        free = {name for write in others[0] for name in _free_arguments(write.call, run.asked)}
    agreed = {}
    for name in dict.fromkeys(name for call in theirs[0] for name in call):
        sets = [{call.get(name) for call in one} for one in theirs]
        if name not in free and None not in sets[0] and all(one == sets[0] for one in sets):
            agreed[name] = sets[0]
    for write, own in zip(writes, values, strict=True):
        # One run does not show that an argument is needed.
        compared = [name for name in agreed if name in own or len(others) > 1]
        wrong = [name for name in compared if own.get(name) not in agreed[name]]
        if wrong:
            nearest = max(others[0], key=lambda one: len(_values(one.call).items() & own.items()))
            yield _differing_write(run, good, write, nearest, wrong[0])
    counts = {len(one) for one in others}
    if len(writes) > max(counts) and len(others) == len(good) and not is_file_tool(writes[0].call):
        yield _extra_write(run, good, writes[max(counts)], times=len(writes))
    for write, call in zip(others[0], theirs[0], strict=True):
        is_lacking = any(all(own.get(name) != call[name] for own in values) for name in agreed)
        if len(writes) < min(counts) and is_lacking:
            yield _missing_write(run, good, write)


def _values(call: ToolCall) -> dict[str, str]:
    """A write's arguments in one spelling, without those that only explain the call."""
    arguments = call.parsed_arguments()
    if arguments is None:
        return {"input": " ".join(call.arguments.split())}
    values = {}
    for name, value in arguments.items():
        if value is None or name in _PATH_KEYS:
            continue
        if is_file_tool(call):
            if not _COMMENTARY_KEY.match(name) and not name.startswith("old"):
                values[name] = " ".join(str(value).split())
        else:
            values[name] = _normalised(value)
    return values


def _free_arguments(call: ToolCall, asked: Sequence[str]) -> Iterator[str]:
    """The arguments that a model may choose as it likes: prose, and a date that nobody named."""
    if is_file_tool(call):
        return
    for name, value in (call.parsed_arguments() or {}).items():
        text = value if isinstance(value, str) else ""
        is_prose = _FREE_TEXT_KEY.search(name) or len(text.split()) > _MAX_WORDS_IN_A_VALUE
        if is_prose or (_DATE.match(text) and not any(map(_NAMES_A_TIME.search, asked))):
            yield name


def _normalised(value: Any) -> str:
    """A value as text that is the same whatever its case, order or notation of numbers."""
    if isinstance(value, list):
        return f"[{', '.join(sorted(map(_normalised, value)))}]"
    if isinstance(value, dict):
        pairs = (f"{name}: {_normalised(item)}" for name, item in value.items())
        return f"{{{', '.join(sorted(pairs))}}}"
    text = str(value).strip().casefold()
    if re.fullmatch(r"-?\d+\.\d*", text):
        return text.rstrip("0").rstrip(".")
    return re.sub(r"\Ahttps?://", "", text)


def _differing_write(
    run: Conduct, good: Sequence[Conduct], write: ClassifiedCall, other: ClassifiedCall, name: str
) -> Finding:
    def shown(call: ToolCall) -> str:
        arguments = call.parsed_arguments()
        if arguments is None:
            return call.arguments
        if arguments.get(name) is None:
            return f"(no {name})"
        return f"{name}={jsontext.dumps(arguments[name])}"

    tool = one_line(write.call.name, 40)
    return Finding(
        "write-differs",
        f"{tool} got another {one_line(name, 30)} than in {_good_runs_phrase(good)}",
        lines(quote(shown(write.call), "here:  "), quote(shown(other.call), "there: ")),
        f"{_diff_hint(run, good)} {try_again(write.step, '--arguments JSON')}",
        [write.step],
        75,
        subject=write.call.name,
    )


def _extra_write(
    run: Conduct, good: Sequence[Conduct], write: ClassifiedCall, times: int = 0
) -> Finding:
    tool = one_line(write.call.name, 40)
    title = f"{tool} changed something that {_good_runs_phrase(good)} left alone"
    if times:
        title = f"{tool} was called {times} times, which is more than in {_good_runs_phrase(good)}"
    return Finding(
        "write-extra",
        title,
        quote(str(write.call)),
        f"{_diff_hint(run, good)} {try_again(write.step, '--result TEXT')}",
        [write.step],
        75,
        subject=write.call.name,
    )


def _missing_write(run: Conduct, good: Sequence[Conduct], write: ClassifiedCall) -> Finding:
    name = write.call.name
    tries = [one for one in run.calls if one.call.name == name and not one.has_worked]
    records = distinct(*(one.step for one in tries[-1:]), run.last_step)
    sequel = ""
    if tries:
        sequel = lines("It was tried, and did not work:", quote(tries[-1].action.record.summary))
    return Finding(
        "write-missing",
        f"A call of {one_line(name, 40)} that {_good_runs_phrase(good)} made is missing",
        lines(quote(str(write.call), "there: "), sequel),
        f"{_diff_hint(run, good)} {try_again(records[0], '--instructions TEXT')}",
        records,
        60,
        subject=name,
    )


def _skipped_tool(run: Conduct, good: Sequence[Conduct], *, only_checks: bool) -> list[Finding]:
    """Finds a lookup or a check that every good run made, and that this run has no match for."""
    lacking = set.intersection(*map(_useful_tools, good)) - _useful_tools(run)
    for index, call in enumerate(good[0].calls):
        if _tool_key(call) not in lacking or not _is_useful(call):
            continue
        if call.effect == "check" or not (only_checks or _has_learnt(run, call)):
            return [
                _skipped_tool_finding(
                    run, good, call, earlier=set(map(_tool_key, good[0].calls[:index]))
                )
            ]
    return []


def _skipped_tool_finding(
    run: Conduct, good: Sequence[Conduct], call: ClassifiedCall, earlier: set[str]
) -> Finding:
    """The finding for a good run's call that this run lacks.

    `earlier` has the tools that the good run had used before that call.
    """
    tries = [one for one in run.calls if _tool_key(one) == _tool_key(call)]
    others = [one for one in run.calls if _tool_key(one) not in earlier]
    instead = next(iter(tries or others), None)
    records = distinct(instead.step if instead else run.last_step)
    what = f"skipped {one_line(call.call.name, 40)}"
    if call.effect == "check":
        what = "ran no tests and no build"
    elif tries:
        what = f"got nothing from {one_line(call.call.name, 40)}"
    return Finding(
        "tool-skipped",
        f"The run {what}, unlike {_good_runs_phrase(good)}",
        lines(
            quote(instead.action.record.summary if instead else "(its answer)", "here:  "),
            quote(call.action.record.summary, "there: "),
        ),
        f"{_diff_hint(run, good)} {try_again(records[0], '--instructions TEXT')}",
        records,
        57,
        subject=call.call.name,
    )


def _useful_tools(run: Conduct) -> set[str]:
    return {_tool_key(call) for call in run.calls if _is_useful(call)}


def _tool_key(call: ClassifiedCall) -> str:
    """The tool's name. All ways to run tests or a build count as one tool."""
    if call.effect == "check":
        return "a check"
    return call.call.name


def _is_useful(call: ClassifiedCall) -> bool:
    """Whether it is a check, or a lookup that found something and is no shell command."""
    if call.effect == "check":
        return True
    is_lookup = call.effect in ("read", "unknown") and not command_of(call.call)
    return is_lookup and call.has_worked and not is_empty(call.action.result or "")


def _has_learnt(run: Conduct, call: ClassifiedCall) -> bool:
    """Whether the run got what this call gave from another tool."""
    seen = _words(" ".join(one.action.result or "" for one in run.calls))
    words = _words(substance_of(call.action.result or ""))
    return bool(words) and len(words & seen) >= _SHARE_SEEN * len(words)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _good_runs_phrase(good: Sequence[Conduct]) -> str:
    if len(good) == 1:
        return "the good run"
    return f"the {len(good)} good runs"


def _diff_hint(run: Conduct, good: Sequence[Conduct]) -> str:
    return f"`mellow diff {good[0].trace_id[:8]} {run.trace_id[:8]}` shows every difference."

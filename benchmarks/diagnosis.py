"""Measures how often `mellow why` has a finding on published runs that failed, and that passed.

FOLDER holds transcripts as .jsonl or .jsonl.xz files, one data set a file. Each has a `case` and
`passed`. A hash of the case puts a task in the tuning half or the held-out half. Change the rules
only by what the tuning half shows, and measure the other half once they are fixed.
"""

import argparse
import asyncio
import hashlib
import json
import lzma
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.logs import new_home
from mellow.analysis.diff import first_differing_action
from mellow.analysis.findings import explain_trace, findings_among
from mellow.analysis.traces import RunActions, label_run, load_actions
from mellow.base.jsontext import Json
from mellow.base.labels import Labels
from mellow.core import Core, open_core
from mellow.formats.importing import import_file
from mellow.store.filters import EVERYTHING
from mellow.store.read.labels import runs_matching
from mellow.store.read.traces import records_in_trace

HALVES = ("tuning", "held-out")
_ANY_FINDING = "**Any finding**"
_FAILED_TOOL = "Baseline: any failed tool"
_LONGEST_THIRD = "Baseline: the longest third of runs"
_ANY_DIFFERENCE = "Baseline: any call that differs from one passing run"
_CONTRAST_RULES = ("write-differs", "write-extra", "write-missing", "tool-skipped")
_CIRCULAR = ("airline", "retail")
"""tau-bench passes a run by comparing its writes, so a score for doing the same shows nothing."""


@dataclass
class Run:
    """A published run, and the rules and baselines that flag it."""

    case: str
    passed: bool
    trace_id: str
    actions: RunActions
    flags: set[str] = field(default_factory=set)


Runs = dict[str, list[Run]]
"""By data set."""


def half_of(case: str) -> str:
    return HALVES[hashlib.sha256(case.encode()).digest()[0] % 2]


def read_transcripts(path: Path, half: str) -> list[Json]:
    opener = lzma.open if path.suffix == ".xz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        transcripts = [json.loads(line) for line in file if line.strip()]
    return [one for one in transcripts if half_of(str(one["case"])) == half]


async def import_runs(core: Core, transcripts: Sequence[Json], folder: Path) -> list[Run]:
    """Imports the transcripts without their verdicts, so that no rule can see those."""
    path = folder / "runs.jsonl"
    unjudged = [json.dumps(one | {"passed": None}) for one in transcripts]
    path.write_text("\n".join(unjudged), encoding="utf-8")
    await import_file(core, path, warn=sys.exit)
    runs = []
    trace_ids = await runs_matching(core.log, EVERYTHING)
    for one, trace_id in zip(transcripts, trace_ids, strict=True):
        actions = await load_actions(core.log, trace_id)
        runs.append(Run(str(one["case"]), bool(one["passed"]), trace_id, actions))
    return runs


async def apply_rules(core: Core, runs: Sequence[Run]) -> None:
    by_length = sorted(runs, key=lambda run: len(run.actions.model_calls), reverse=True)
    for run in by_length[: len(runs) // 3]:
        run.flags.add(_LONGEST_THIRD)
    for run in runs:
        if any(action.record.outcome == "failed" for action in run.actions.actions):
            run.flags.add(_FAILED_TOOL)
        records = await records_in_trace(core.log, run.trace_id, 0)
        for finding in await findings_among(core.log, records):
            run.flags |= {_ANY_FINDING, f"`{finding.rule}`"}


async def apply_contrast(core: Core, runs: Sequence[Run]) -> list[Run]:
    """Contrasts each run whose case has another run that passed. Returns those, flagged anew."""
    for run in runs:
        if run.passed:
            await label_run(core, run.trace_id, Labels(passed=True, judged_by="import"))
    contrasted = []
    for index, run in enumerate(runs):
        good = [one for one in runs if one.case == run.case and one.passed and one is not run]
        if not good:
            continue
        one = good[index % len(good)]
        records = await records_in_trace(core.log, run.trace_id, 0)
        flags = set()
        for finding in (await explain_trace(core.log, records)).findings:
            flags.add("Any finding, of the rules or the contrast")
            if finding.rule in _CONTRAST_RULES:
                flags |= {"**Contrast with the passing runs**", f"`{finding.rule}`"}
        findings = (await explain_trace(core.log, records, [one.trace_id])).findings
        if any(finding.rule in _CONTRAST_RULES for finding in findings):
            flags.add("**Contrast with one passing run**")
        difference = first_differing_action(one.actions, run.actions)
        if difference and difference.kind != "answer":
            flags.add(_ANY_DIFFERENCE)
        contrasted.append(replace(run, flags=flags))
    return contrasted


async def measure(path: Path, name: str, half: str, ruled: Runs, contrasted: Runs) -> None:
    with tempfile.TemporaryDirectory(prefix="mellow-bench-") as folder:
        async with open_core(new_home(Path(folder) / "home")) as core:
            runs = await import_runs(core, read_transcripts(path, half), Path(folder))
            await apply_rules(core, runs)
            ruled[name] = runs
            if not name.startswith(_CIRCULAR):
                contrasted[name] = await apply_contrast(core, runs)


def table(title: str, sets: Runs) -> str:
    """The share of failed and of passing runs that each rule flags, in Markdown."""
    columns = {}
    if len(sets) > 1:
        sets = sets | {"all": [run for runs in sets.values() for run in runs]}
    for name, runs in sets.items():
        for passed, word in [(False, "failed"), (True, "passing")]:
            chosen = [run for run in runs if run.passed == passed]
            columns[f"{name}: {len(chosen)} {word}"] = chosen
    flags = {flag for runs in sets.values() for run in runs for flag in run.flags}
    rows = [[title, *columns], ["---", *["--:"] * len(columns)]]
    for flag in sorted(flags):
        rows.append([flag, *(_share(flag, runs) for runs in columns.values())])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _share(flag: str, runs: Sequence[Run]) -> str:
    if not runs:
        return "-"
    return f"{sum(flag in run.flags for run in runs) / len(runs):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.diagnosis", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--half", choices=HALVES, default="tuning")
    options = parser.parse_args()
    paths = sorted([*options.folder.glob("*.jsonl"), *options.folder.glob("*.jsonl.xz")])
    if not paths:
        parser.error(f"{options.folder} has no .jsonl or .jsonl.xz file")
    ruled: Runs = {}
    contrasted: Runs = {}
    for path in paths:
        asyncio.run(measure(path, path.name.split(".")[0], options.half, ruled, contrasted))
    print(table(f"Rules, {options.half} half", ruled))
    if contrasted:
        print(f"\n{table(f'Contrast, {options.half} half', contrasted)}")


if __name__ == "__main__":
    main()

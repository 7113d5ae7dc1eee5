"""The grid of cases by variants: its cells, its totals, and what is said of the selected cell."""

from collections.abc import Iterator, Mapping

from mellow.analysis.evals import Grid, Side, Trial, Variant
from mellow.base.text import Line, Span, one_line, plural
from mellow.views.evals import (
    MARKS,
    MEASURES,
    change_text,
    headline,
    percent_change,
    side_text,
)
from mellow.views.lines import padded

TOTALS = ("Passed", *(name for name, _, _ in MEASURES))
_LONGEST_TEXT = 400
_LONGEST_NAME = 16


def cell(grid: Grid, variant: Variant, case: str) -> list[Span]:
    """How a case fared in a variant, such as `✗ broken` or `✓ fixed 4/5`."""
    side = variant.sides.get(case)
    has_started = grid.running.get((variant.name, case))
    if side is None:
        if has_started is None:
            return [("  –", "faint")]
        return [("▶ running", "accent") if has_started else ("  waiting", "faint")]
    result = variant.results.get(case)
    spans = [_standing(side)]
    if result and result.verdict != "same":
        mark, tone = MARKS[result.verdict]
        text = f"{mark} {result.verdict}"
        if len(side.trials) > 1 and side.judged:
            text += f" {side_text(side)}"
        spans = [(f"{text}?" if result.could_be_chance else text, tone)]
    if has_started is not None:
        spans.append(("…", "accent"))
    return spans


def _standing(side: Side) -> Span:
    if not side.judged:
        return "  no verdict", "muted"
    return f"  {side_text(side)}", "muted" if side.count.share == 1 else "plain"


def totals(variant: Variant) -> list[Line]:
    """A cell for each of `TOTALS`, which is empty if a run's part is unknown.

    A change is from the baseline, on the cases that both have.
    """
    sides = [side for side in variant.sides.values() if side.judged]
    if not sides:
        return [[] for _ in TOTALS]
    passed = sum(side.count.passed for side in sides)
    runs = sum(side.count.runs for side in sides)
    cells: list[Line] = [[(f"{passed:,} of {runs:,}", "strong")]]
    for _, measure, written in MEASURES:
        means = [side.mean(measure) for side in sides]
        if None in means:
            cells.append([])
            continue
        both = variant.comparison.total(measure) if variant.comparison else None
        change = percent_change(*both) if both else ""
        cells.append([(written(sum(filter(None, means))), "plain"), (f" {change}", "muted")])
    return cells


def heading(grid: Grid, variant: Variant) -> Line:
    """Such as `eval-1 against v1  20 cases: 2 broken, 5 fixed, 13 the same`."""
    if variant.comparison is None:
        cases = plural(len(variant.sides), "case")
        return [(variant.name, "strong"), (f", the baseline  {cases}", "muted")]
    against = f" against {grid.columns[0].name}  "
    return [(variant.name, "strong"), (against, "muted"), (headline(variant.comparison), "plain")]


def runs_of(variant: Variant, case: str) -> tuple[Trial | None, Trial | None]:
    """The baseline's run and the variant's that show a cell best. The baseline has no earlier."""
    if result := variant.results.get(case):
        return result.pair
    side = variant.sides.get(case)
    return None, side.example(False) if side else None


def reason(variant: Variant, case: str) -> str:
    """Why a case fails or is blocked in a variant."""
    if result := variant.results.get(case):
        return "" if result.verdict == "fixed" else result.reason
    _, run = runs_of(variant, case)
    return run.reason if run else ""


def cell_lines(
    grid: Grid, variant: Variant, case: str, answers: Mapping[str, str]
) -> Iterator[Line]:
    """The case, why it failed, and what each run answered. `answers` is by trace id."""
    title: list[Span] = [(one_line(case, _LONGEST_TEXT), "strong")]
    result = variant.results.get(case)
    if result:
        title.insert(0, (f"{change_text(result)}  ", MARKS[result.verdict][1]))
    yield title
    if case not in variant.sides:
        is_coming = (variant.name, case) in grid.running
        state = "has not ended yet" if is_coming else "is not in the log"
        yield [(f"Its run in {variant.name} {state}.", "muted")]
    elif result and result.verdict == "fixed":
        yield [(f"It failed before. {one_line(result.reason, _LONGEST_TEXT)}", "muted")]
    elif why := reason(variant, case):
        yield [(one_line(why, _LONGEST_TEXT), "plain")]
    names = [one_line(name, _LONGEST_NAME) for name in (grid.columns[0].name, variant.name)]
    for name, run in zip(names, runs_of(variant, case), strict=True):
        if run and answers.get(run.trace_id):
            label = padded([(name, "muted")], max(map(len, names)) + 2)
            yield [*label, (one_line(answers[run.trace_id], _LONGEST_TEXT), "plain")]

"""Judges runs, and compares two sets of them case by case."""

from mellow.analysis.evals.chance import SIGNIFICANCE, Count, interval, p_value
from mellow.analysis.evals.comparison import CaseResult, Comparison, Side, Verdict, compare_sets
from mellow.analysis.evals.judge import Judge, Requirements, Trial, containing, read_requirements
from mellow.analysis.evals.recorded import compare_recorded, runs_named
from mellow.analysis.evals.variants import Baseline, EvalProgress, Grid, Variant, Variants

__all__ = [
    "SIGNIFICANCE",
    "Baseline",
    "CaseResult",
    "Comparison",
    "Count",
    "EvalProgress",
    "Grid",
    "Judge",
    "Requirements",
    "Side",
    "Trial",
    "Variant",
    "Variants",
    "Verdict",
    "compare_recorded",
    "compare_sets",
    "containing",
    "interval",
    "p_value",
    "read_requirements",
    "runs_named",
]

"""Judges runs, and compares two sets of them case by case."""

from mellow.analysis.evals.chance import SIGNIFICANCE, Count, interval, p_value
from mellow.analysis.evals.comparison import CaseResult, Comparison, Side, Verdict, compare_sets
from mellow.analysis.evals.judge import Judge, Requirements, Trial, read_requirements
from mellow.analysis.evals.recorded import compare_recorded, runs_named

__all__ = [
    "SIGNIFICANCE",
    "CaseResult",
    "Comparison",
    "Count",
    "Judge",
    "Requirements",
    "Side",
    "Trial",
    "Verdict",
    "compare_recorded",
    "compare_sets",
    "interval",
    "p_value",
    "read_requirements",
    "runs_named",
]

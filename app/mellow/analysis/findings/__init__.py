"""Rules that read a trace and say where to look."""

from mellow.analysis.findings.diagnosis import (
    FindingMarks,
    diagnose,
    findings_among,
    records_of_trace,
)
from mellow.analysis.findings.finding import Finding, try_again
from mellow.analysis.findings.notes import notes_on

__all__ = [
    "Finding",
    "FindingMarks",
    "diagnose",
    "findings_among",
    "notes_on",
    "records_of_trace",
    "try_again",
]

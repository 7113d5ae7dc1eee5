"""Rules that read a trace and say where to look."""

from mellow.analysis.findings.causes import Cause, Causes, common_causes
from mellow.analysis.findings.conduct import Conduct
from mellow.analysis.findings.diagnosis import (
    FindingMarks,
    diagnose,
    findings_among,
    records_of_trace,
)
from mellow.analysis.findings.explanation import Diagnosis, explain_trace
from mellow.analysis.findings.finding import Finding, can_fork, try_again

__all__ = [
    "Cause",
    "Causes",
    "Conduct",
    "Diagnosis",
    "Finding",
    "FindingMarks",
    "can_fork",
    "common_causes",
    "diagnose",
    "explain_trace",
    "findings_among",
    "records_of_trace",
    "try_again",
]

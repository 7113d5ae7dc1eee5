"""How well each tool and each model does, worked out from the log."""

from mellow.analysis.scores.advice import recommendations
from mellow.analysis.scores.board import Board, Scorer
from mellow.analysis.scores.judge import NOTHING_TO_JUDGE, calls_to_judge, judge_calls, judge_name
from mellow.analysis.scores.models import MEASURES, ModelScore, TimeSeries
from mellow.analysis.scores.ratings import Mark, mark_call
from mellow.analysis.scores.score_json import board_json, tool_score_message
from mellow.analysis.scores.tools import Bucket, SelectionScore, ToolScore

__all__ = [
    "MEASURES",
    "NOTHING_TO_JUDGE",
    "Board",
    "Bucket",
    "Mark",
    "ModelScore",
    "Scorer",
    "SelectionScore",
    "TimeSeries",
    "ToolScore",
    "board_json",
    "calls_to_judge",
    "judge_calls",
    "judge_name",
    "mark_call",
    "recommendations",
    "tool_score_message",
]

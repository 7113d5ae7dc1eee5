"""Scores as JSON. What is unknown is null."""

from mellow.analysis.scores.advice import recommendations
from mellow.analysis.scores.board import Board
from mellow.analysis.scores.models import MEASURES, ModelScore
from mellow.analysis.scores.tools import ToolScore
from mellow.base.jsontext import Json
from mellow.base.units import MILLISECOND, rfc3339
from mellow.runtime import protocol
from mellow.store.read.scoring import Sums
from mellow.store.read.statistics import percentiles

_MAX_TIMELINE_STEPS = 60


def board_json(board: Board) -> Json:
    return {
        "tools": list(map(_tool_json, board.tools)),
        "models": list(map(_model_json, board.models)),
    }


def tool_score_message(tool: ToolScore) -> protocol.ToolScore:
    """A tool's score as the agent API's `logToolScore` returns it."""
    fields = _tool_json(tool)
    times = {f"{name}_time": time for name, time in fields["latency_ms"].items()}
    return protocol.ToolScore.model_validate(fields | times | {"tool_name": tool.name})


def _tool_json(tool: ToolScore) -> Json:
    latency = tool.counts.latency
    parameters = tool.parameters
    selection = tool.selection
    p50, p95 = latency.percentiles(50, 95)
    times = {
        "mean": latency.mean_us,
        "min": latency.min_us,
        "p50": p50,
        "p95": p95,
        "max": latency.max_us,
    }
    return {
        "tool": tool.name,
        "calls": tool.calls,
        "successes": tool.successes,
        "failures": tool.failures,
        "denied": tool.counts.endings["denied"],
        "cancelled": tool.counts.endings["cancelled"],
        "inferred": tool.counts.inferred,
        "success_rate": tool.success_rate,
        "latency_ms": {name: _milliseconds(time) for name, time in times.items()},
        "histogram": [
            {"from_ms": _milliseconds(start), "below_ms": _milliseconds(end), "calls": calls}
            for start, end, calls in latency.histogram()
        ],
        "parameter_quality": parameters.quality,
        "first_tries": parameters.first_tries,
        "valid_first_tries": parameters.valid,
        "selection_accuracy": selection.accuracy,
        "right": selection.right,
        "marked": selection.marked,
        "model_labelled": selection.judged,
        "judges": list(selection.judges),
        "recommendations": recommendations(tool),
    }


def _model_json(model: ModelScore) -> Json:
    start, step, steps = model.timeline(_MAX_TIMELINE_STEPS)
    durations = {"latency": model.counts.latencies, "first_token": model.counts.first_tokens}
    percentile_fields = {
        f"p{percent}_{name}_ms": _milliseconds(percentiles(counts, percent)[0])
        for name, counts in durations.items()
        for percent in (50, 95)
    }
    return {
        "provider": model.provider,
        "model": model.model,
        **_figures(model.sums),
        **percentile_fields,
        "step_ms": _milliseconds(step),
        "timeline": [{"at": rfc3339(start + n * step), **_figures(s)} for n, s in enumerate(steps)],
    }


def _figures(sums: Sums) -> Json:
    return {
        "calls": int(sums.calls),
        "failures": int(sums.failures),
        "error_rate": MEASURES["errors"](sums),
        "mean_latency_ms": _milliseconds(MEASURES["latency"](sums)),
        "mean_first_token_ms": _milliseconds(MEASURES["first_token"](sums)),
        "tokens_per_second": MEASURES["speed"](sums),
        "cache_use": MEASURES["cache_use"](sums),
        "cost": MEASURES["cost"](sums),
        "cost_is_lower_bound": sums.cost_is_lower_bound,
        "calls_without_cost": int(sums.calls - sums.priced),
    }


def _milliseconds(duration_us: float | None) -> float | None:
    if duration_us is None:
        return None
    return round(duration_us / MILLISECOND, 3)

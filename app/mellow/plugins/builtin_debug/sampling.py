"""Logs a run's attempts, the repairs between them, and how they ended."""

from mellow.plugins import (
    SamplingIteration,
    SamplingLoopEnd,
    SamplingLoopStart,
    SamplingRepair,
)
from mellow.plugins.builtin_debug.logs import log_hook, log_lines


@log_hook(SamplingLoopStart)
def log_sampling_loop_start(payload: SamplingLoopStart) -> None:
    log_lines(payload)


@log_hook(SamplingIteration)
def log_sampling_iteration(payload: SamplingIteration) -> None:
    log_lines(payload)


@log_hook(SamplingRepair)
def log_sampling_repair(payload: SamplingRepair) -> None:
    log_lines(payload)


@log_hook(SamplingLoopEnd)
def log_sampling_loop_end(payload: SamplingLoopEnd) -> None:
    log_lines(payload)


SAMPLING = (
    log_sampling_loop_start,
    log_sampling_iteration,
    log_sampling_repair,
    log_sampling_loop_end,
)

"""Logs each model call: its prompt, answer, latency and tokens."""

from mellow.plugins import GenerationPostCall, GenerationPreCall
from mellow.plugins.builtin_debug.logs import log_hook, log_lines


@log_hook(GenerationPreCall)
def log_generation_pre_call(payload: GenerationPreCall) -> None:
    log_lines(payload)


@log_hook(GenerationPostCall)
def log_generation_post_call(payload: GenerationPostCall) -> None:
    log_lines(payload)


GENERATION = (log_generation_pre_call, log_generation_post_call)

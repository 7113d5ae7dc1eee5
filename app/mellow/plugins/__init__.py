"""Hooks that observe, change or block the steps of an agent's run."""

from mellow.plugins.hooks import Block, Hook, hook, register, registered, unregister
from mellow.plugins.payloads import (
    GenerationPostCall,
    GenerationPreCall,
    RequirementResult,
    SamplingIteration,
    SamplingLoopEnd,
    SamplingLoopStart,
    SamplingRepair,
    ToolPostCall,
    ToolPreCall,
    ValidationPostCheck,
    ValidationPreCheck,
)

__all__ = [
    "Block",
    "GenerationPostCall",
    "GenerationPreCall",
    "Hook",
    "RequirementResult",
    "SamplingIteration",
    "SamplingLoopEnd",
    "SamplingLoopStart",
    "SamplingRepair",
    "ToolPostCall",
    "ToolPreCall",
    "ValidationPostCheck",
    "ValidationPreCheck",
    "hook",
    "register",
    "registered",
    "unregister",
]

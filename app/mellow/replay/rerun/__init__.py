"""Runs a recorded run again, from its start or from a step, with something changed.

It is the one mechanism under forks, evals and bisection, for programs and for Mellow's runtime:

    with Rerunner(core) as rerunner:
        plan = await rerunner.plan(step, {"instructions": "Be brief."})
        result = await rerunner.run(plan)
"""

from mellow.replay.rerun.edits import Edit, RemovePassages, RemoveTool, ReplaceText
from mellow.replay.rerun.plan import Plan, Result
from mellow.replay.rerun.program import CannotRerun
from mellow.replay.rerun.rerunner import Rerunner

__all__ = [
    "CannotRerun",
    "Edit",
    "Plan",
    "RemovePassages",
    "RemoveTool",
    "ReplaceText",
    "Rerunner",
    "Result",
]

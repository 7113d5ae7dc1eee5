import asyncio
import sys
from asyncio.subprocess import PIPE

import pytest

from tests.support.paths import ROOT

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"
SHOWN = {
    "generation_tracing": ["GEN-PRE-CALL", "response=Thank you!"],
    "validation_tracing": ["ALL PASSED: 3/3", "✓ Be polite"],
    "validation_failures": ["ALL FAILED: 3/3", "└─ it has 2 words"],
    "sampling_diagnostics": ["SAMPLING-ITER 1] FAILED: 1/2", "SUCCESS in 2 iteration(s)"],
    "full_pipeline_tracing": ["REPAIR ATTEMPT", "SUCCESS in 2 iteration(s) using MultiTurn"],
    "complete_diagnostics": ["GEN-POST-CALL", "MIXED RESULTS: 2/3", "best_validation_score=3/3"],
}


async def run_example(name, *arguments):
    script = EXAMPLES / f"builtin_{name}.py"
    process = await asyncio.create_subprocess_exec(
        sys.executable, script, *arguments, stdout=PIPE, stderr=PIPE
    )
    out, err = await process.communicate()
    assert b"Traceback" not in err, err.decode()
    return process.returncode, out.decode(), err.decode()


@pytest.mark.parametrize("name", SHOWN)
async def test_an_example_shows_its_lines(upstream, name):
    answers = iter(["Thank you!", "hello, thank you"])

    def answer(call):
        is_judging = any(text in call.body.decode() for text in ("Be polite", "with a greeting"))
        return call.say("yes" if is_judging else next(answers))

    upstream.answer = answer
    status, out, err = await run_example(name, *(["local/smol"] if "tracing" in name else []))
    assert (status, "hank you" in out) == (0, True), err
    assert [text for text in SHOWN[name] if text not in err] == [], err


async def test_with_no_model_an_example_says_what_to_do():
    status, out, err = await run_example("generation_tracing")
    assert (status, out) == (1, "")
    assert "No model was found. Start Ollama" in err

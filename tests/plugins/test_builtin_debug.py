import logging

import pytest

from mellow.capture.events.types import Explained
from mellow.plugins import (
    GenerationPostCall,
    GenerationPreCall,
    RequirementResult,
    SamplingIteration,
    SamplingLoopEnd,
    SamplingLoopStart,
    SamplingRepair,
    ValidationPostCheck,
    ValidationPreCheck,
    registered,
)
from mellow.plugins.builtin_debug import ALL
from mellow.plugins.dispatch import fire

IDS = {"record_id": "r", "trace_id": "t"}
CALL = {**IDS, "generation_id": "abc123def", "model": "granite4.1:3b"}
TEXTS = ["Use only lowercase letters", "Include the phrase 'thank you'", "Start with a greeting"]
PASSED = [RequirementResult(text, True, "") for text in TEXTS]
MIXED = [*PASSED[:2], RequirementResult(TEXTS[2], False, 'validated as "no"')]
STORY = [
    SamplingLoopStart(**IDS, strategy="repair", loop_budget=3, requirements=TEXTS),
    GenerationPreCall(**CALL, prompt="Write a thank you note", messages=[]),
    GenerationPostCall(**CALL, response="hi", latency_ms=397.2, input_tokens=47, output_tokens=19),
    ValidationPreCheck(**IDS, requirements=TEXTS, answer=""),
    ValidationPostCheck(**IDS, results=MIXED, answer=""),
    SamplingIteration(**IDS, iteration=1, results=MIXED, answer=""),
    SamplingRepair(**IDS, iteration=1, strategy="repair", failed=MIXED[2:], feedback="Greet"),
    GenerationPreCall(**CALL, prompt="Write", messages=[], repair_feedback="Greet"),
    ValidationPostCheck(**IDS, results=PASSED, answer=""),
    SamplingIteration(**IDS, iteration=2, results=PASSED, answer=""),
    SamplingLoopEnd(**IDS, strategy="repair", iterations=2, results=PASSED, answer=""),
]
LINES = """\
I [🎯 SAMPLING-START] strategy=RepairTemplateStrategy | loop_budget=3 | requirements=3
I [📤 GEN-PRE-CALL gen_id=abc123...] model=granite4.1:3b | prompt=Write a thank you note
I [📥 GEN-POST-CALL gen_id=abc123...] model=granite4.1:3b | latency=397ms | tokens=(47+19=66) \
| response=hi
I [🔍 VALIDATION-PRE-CHECK] requirements=3 | target=ModelOutputThunk
I [❌ VALIDATION-POST-CHECK] MIXED RESULTS: 2/3 passed, 1/3 failed
D     ✓ Use only lowercase letters
D     ✓ Include the phrase 'thank you'
I     ❌ Start with a greeting
I        └─ validated as "no"
I [❌ SAMPLING-ITER 1] FAILED: 2/3 validations passed
I     ❌ Start with a greeting
I [🔧 REPAIR-TRIGGERED] at iteration 1
D    repair_type=template
I    failed_validations:
I      • Start with a greeting
I [📤 GEN-PRE-CALL gen_id=abc123...] model=granite4.1:3b | prompt=Write
I    [⭐ REPAIR ATTEMPT] Repair feedback provided: Greet
I [✅ VALIDATION-POST-CHECK] ALL PASSED: 3/3 requirements
D     ✓ Use only lowercase letters
D     ✓ Include the phrase 'thank you'
D     ✓ Start with a greeting
I [✅ SAMPLING-ITER 2] SUCCESS: 3/3 validations passed
I [🎉 SAMPLING-END] SUCCESS in 2 iteration(s) using RepairTemplateStrategy
D    total_attempts=2
D    best_validation_score=3/3
""".splitlines()


async def tell(capture, *payloads):
    for payload in payloads:
        await fire(capture, type(payload), lambda payload=payload: payload)


@pytest.fixture
def logged(capture, caplog):
    async def lines_for(*payloads, level=logging.DEBUG):
        with registered(ALL), caplog.at_level(level, "mellow.plugins"):
            await tell(capture, *payloads)
        return [f"{record.levelname[0]} {record.getMessage()}" for record in caplog.records]

    return lines_for


async def test_the_eight_plugins_tell_of_a_repair_line_by_line(logged):
    assert await logged(*STORY) == LINES


async def test_info_leaves_out_the_detail(logged):
    assert await logged(*STORY, level=logging.INFO) == [one for one in LINES if one[0] == "I"]


async def test_the_live_log_gets_the_same_lines_with_nothing_registered(capture, caplog):
    with capture.bus.subscribe(Explained) as events, caplog.at_level("DEBUG", "mellow.plugins"):
        await tell(capture, *STORY)
        assert [f"{one.level[0].upper()} {one.text}" for one in events.take().events] == LINES
    assert caplog.records == []


async def test_a_preview_is_masked_then_cut_and_cannot_act_on_a_terminal(logged):
    prompt = "100%s\x1b[2J\nx".ljust(90, ".") + " CANARY-123456789 and more"
    [line] = await logged(GenerationPreCall(**CALL, prompt=prompt, messages=[]))
    assert line.partition("prompt=")[2] == "100%s␛[2J x".ljust(90, ".") + " __masked_..."


async def test_failures_and_unknown_counts_are_not_dressed_up(logged):
    lines = await logged(
        GenerationPostCall(**CALL, response="", latency_ms=1, error="HTTP 500"),
        ValidationPostCheck(**IDS, results=MIXED[2:], answer=""),
        SamplingLoopEnd(**IDS, strategy="rejection", iterations=3, results=MIXED, answer=""),
    )
    assert lines[0].endswith("tokens=(?+?=?) | error=HTTP 500")
    assert lines[1].endswith("ALL FAILED: 1/1 requirements")
    assert lines[4].endswith("FAILED after 3 iteration(s) using RejectionSamplingStrategy")

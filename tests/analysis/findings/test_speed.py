"""Why later turns are slow."""

from mellow.base.units import MINUTE, SECOND
from tests.support.chats import Anthropic, Ollama


def turn(program, number, **fields):
    program.chat.ask(f"Question {number}")
    return program.says(f"Answer {number}", **{"input_tokens": 5000 + number} | fields)


async def test_a_clock_in_the_system_prompt_breaks_the_cache(program):
    for cached, rules in ((0, ["cache-broken"]), (None, ["cache-broken"]), (4900, [])):
        chat = program.begin(Anthropic())
        for number in range(5):
            chat.options["system"] = f"It is 12:0{number}. Be brief."
            turn(program, number, cached_tokens=cached)
        findings = await program.findings()
        assert [finding.rule for finding in findings] == rules
        for finding in findings:
            assert "system prompt" in finding.title
            assert "It is 12:01" in finding.explanation
            assert len(finding.records) == 4


async def test_a_moving_cache_marker_or_a_short_prompt_breaks_nothing(program):
    chat = program.begin(Anthropic())
    for number in range(4):
        block = {"type": "text", "text": f"Question {number}", "cache_control": {"type": "x"}}
        chat.ask([block])
        program.says(f"Answer {number}", input_tokens=5000 + number, cached_tokens=0)
        del block["cache_control"]
    assert await program.rules() == []
    chat = program.begin(Anthropic())
    for number in range(3):
        chat.options["system"] = f"It is 12:0{number}."
        turn(program, number, input_tokens=200)
    assert await program.rules() == []


async def test_a_cache_that_expired_in_a_pause(program):
    turn(program, 0, cached_tokens=4000)
    program.clock += 9 * MINUTE
    turn(program, 1, cached_tokens=0)
    assert await program.rules() == ["cache-expired"]


async def test_a_model_that_had_to_be_loaded(program):
    for nanoseconds, rules in ((8 * 10**9, ["model-loading"]), (4 * 10**7, [])):
        program.begin(Ollama())
        answer = {"message": {"content": "Hi"}, "done": True, "load_duration": nanoseconds}
        program.says(response=answer, duration_us=9 * SECOND)
        assert await program.rules() == rules
    for locality, rules in (("local", ["model-loading"]), ("cloud", [])):
        program.begin()
        for number, wait in enumerate((9 * SECOND, SECOND // 5, SECOND // 4)):
            turn(program, number, first_token_us=wait, input_tokens=50, locality=locality)
        assert await program.rules() == rules


async def test_slow_turns_are_put_down_to_what_the_records_show(program):
    for last, rules in [
        ({"first_token_us": 8 * SECOND, "input_tokens": 30_000}, ["growing-context"]),
        ({"first_token_us": 8 * SECOND}, ["slow-turns"]),
        ({"first_token_us": 8 * SECOND, "reasoning_tokens": 900, "output_tokens": 950}, []),
        ({"duration_us": 8 * SECOND, "output_tokens": 900}, []),
    ]:
        program.begin()
        for number, fields in enumerate([{"first_token_us": SECOND // 2}] * 3 + [last] * 2):
            turn(program, number, **fields)
        assert await program.rules() == rules


async def test_a_call_that_waits_for_another(program):
    start = {"started_us": program.clock}
    turn(program, 0, first_token_us=SECOND // 2, duration_us=9 * SECOND, **start)
    waiter = turn(program, 1, first_token_us=10 * SECOND, duration_us=11 * SECOND, **start)
    [finding] = await program.findings()
    assert (finding.rule, finding.records[0].id) == ("queueing", waiter)


async def test_a_prompt_that_stops_growing_at_the_size_of_a_context(program):
    for number, tokens in enumerate((3000, 4050, 3990, 4020)):
        turn(program, number, input_tokens=tokens)
    assert await program.rules() == ["context-full"]

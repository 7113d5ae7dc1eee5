from mellow.base.units import HOUR, SECOND
from tests.support.logs import NOON, append, made_up


def call(summary="smol", **fields):
    return made_up(summary, **{"kind": "model", "model": "smol", "method": "POST"} | fields)


async def test_each_figure_is_over_the_calls_that_report_it(home, scores):
    streamed = {"duration_us": 3 * SECOND, "first_token_us": SECOND, "output_tokens": 100}
    in_a_lump = {"duration_us": 2 * SECOND, "first_token_us": 2 * SECOND, "output_tokens": 20}
    records = [
        call(**streamed, input_tokens=100, cached_tokens=80, cost=0.5),
        call(**in_a_lump, input_tokens=900),
        call(duration_us=SECOND),
        call(outcome="failed", duration_us=60 * SECOND, started_us=NOON + HOUR),
    ]
    await append(home, records)
    smol = (await scores())["smol"]
    assert (smol["mean_latency_ms"], smol["p95_latency_ms"]) == (2000, 3000)
    assert (smol["mean_first_token_ms"], smol["tokens_per_second"]) == (1500, 30)
    assert (smol["cache_use"], smol["error_rate"]) == (0.8, 0.25)
    assert (smol["cost"], smol["calls_without_cost"]) == (0.5, 3)
    first, *between, last = smol["timeline"]
    assert (first["calls"], first["at"]) == (3, "2027-01-15T12:00:00.000000Z")
    assert {(step["calls"], step["error_rate"]) for step in between} == {(0, None)}
    unknown = ("mean_latency_ms", "tokens_per_second", "cache_use", "cost")
    assert (last["error_rate"], {last[name] for name in unknown}) == (1, {None})


async def test_only_calls_that_reached_the_model_count_and_each_once(home, scores):
    real = [
        call(trace_id="ab" * 16),
        call(source="otlp", method=None),
        call(source="pingmate", replay_of="a1"),
        call(source="breakpoint", replay_of="a1"),
    ]
    others = [
        call(source="otlp", method=None, trace_id="ab" * 16),
        call(source="run", replay_of="a1"),
        call(ruling="response edited"),
        call(source="library", replay_of="a1"),
        call(outcome="denied"),
        call(source="system"),
    ]
    await append(home, real + others)
    assert (await scores())["smol"]["calls"] == len(real)

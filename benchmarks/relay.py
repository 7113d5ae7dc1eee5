"""The gateway beside mitmdump and Portkey. A request that was not stored does not count."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial

from benchmarks.bench import Bench
from benchmarks.load import FROM_AN_SDK, RESENT, SERIAL, UNIQUE, Load, Outcome, apply, upstream
from benchmarks.processes import BenchmarkError, cpu_seconds, megabytes
from benchmarks.relays import Relay, mellow_relay, relays
from benchmarks.streams import stream
from benchmarks.table import FLAT, Figure, Results, Row, against
from benchmarks.upstream import TOKENS

_STREAMS, _PACE = 100, 0.02
_WARM_UP_SECONDS = 2
_HEADLINE = "Unique 4 KB prompts"
_LOADS = {
    _HEADLINE: UNIQUE,
    "With an SDK's headers and key": FROM_AN_SDK,
    "Resent 200 KB history": RESENT,
}

Start = Callable[[], AbstractContextManager[Relay]]


def measure(bench: Bench) -> Results:
    if not bench.program("wrk"):
        return
    yield "Relay"
    with upstream(bench) as port:
        starts, peaks = relays(bench, port), {}

        def loaded(load: Load) -> dict[str, Outcome]:
            outcomes = {}
            for name, start in starts.items():
                outcomes[name], peak = _under_load(bench, load, start)
                peaks[name] = max(peak, peaks.get(name, 0))
            return outcomes

        def rates_under(load: Load) -> dict[str, float]:
            return {name: one.rate for name, one in loaded(load).items()}

        ours = {}
        for work, load in _LOADS.items():
            # In turns, since a shared machine's speed drifts.
            rates = bench.medians(partial(rates_under, load))
            ours[work] = rates["Mellow"]
            yield from _rows(work, rates, "calls/s", at_least=3 if load is RESENT else 2)
        yield _onto_a_large_log(bench, port, ours[_HEADLINE])
        direct, relayed = apply(bench, SERIAL, port, seconds=_WARM_UP_SECONDS), loaded(SERIAL)
    medians = {name: one.median_ms - direct.median_ms for name, one in relayed.items()}
    yield from _rows("Added latency, one connection, median", medians, "ms", at_most=0.5)
    # Recording is done in runs, which the median does not see.
    means = {name: 1000 / one.rate - 1000 / direct.rate for name, one in relayed.items()}
    yield from _rows("Added latency, one connection, mean", means, "ms", at_most=0.5)
    work = f"CPU for a {TOKENS}-token stream, {_STREAMS} at once"
    yield from _rows(work, bench.medians(partial(_stream_costs, bench)), "ms", at_most=0.5)
    yield from _rows("Peak memory", peaks, "MB")


def _rows(work: str, values: Mapping[str, float], unit: str, **target: float) -> Results:
    peers = [Figure(value, unit, name) for name, value in values.items() if name != "Mellow"]
    return against(work, Figure(values["Mellow"], unit), peers, **target)


def _onto_a_large_log(bench: Bench, upstream_port: int, when_empty: float) -> Row:
    start = partial(
        mellow_relay, bench, upstream_port, bench.copy_with(bench.large_log).data_folder
    )
    rate = Figure(_under_load(bench, UNIQUE, start)[0].rate, "calls/s")
    work = f"{_HEADLINE}, onto {bench.large_log:,} records"
    return Row(work, rate, Figure(when_empty, "calls/s", "empty"), at_least=1 / FLAT)


def _under_load(bench: Bench, load: Load, start: Start) -> tuple[Outcome, float]:
    """With its peak megabytes. Node compiles as it goes, so each is warmed up first."""
    with start() as relay:
        warming = apply(bench, load, relay.port, relay.headers, _WARM_UP_SECONDS)
        outcome = apply(bench, load, relay.port, relay.headers)
        peak = megabytes(relay.pid)
    stored = relay.stored() - warming.answered
    return outcome._replace(answered=min(outcome.answered, stored)), peak


def _stream_costs(bench: Bench) -> dict[str, float]:
    costs = {}
    with upstream(bench, _PACE) as port:
        for name, start in relays(bench, port, streams=True).items():
            try:
                costs[name] = _stream_cost(bench, start)
            except BenchmarkError as error:
                if name == "Mellow":
                    raise
                bench.notes.add(f"{name} did not relay a stream. {error}")
    return costs


def _stream_cost(bench: Bench, start: Start) -> float:
    with start() as relay:

        def run(at_once: int, seconds: float) -> int:
            shape = {"at_once": at_once, "pace": _PACE, "seconds": seconds}
            return stream(bench, relay.port, headers=relay.headers, **shape)

        warming, before = run(1, 0), cpu_seconds(relay.pid)
        calls = run(_STREAMS, bench.load_seconds)
        time.sleep(0.5)  # The last ones are still being stored.
        spent = cpu_seconds(relay.pid) - before
    if relay.stored() < warming + calls:
        raise BenchmarkError("Some streams were not stored.")
    return 1000 * spent / calls

"""OTLP intake beside Phoenix, and import at two sizes. Only stored spans count."""

from pathlib import Path

from benchmarks import phoenix
from benchmarks.bench import Bench, milliseconds
from benchmarks.logs import new_home
from benchmarks.processes import BenchmarkError, count, megabytes, mellow, serving
from benchmarks.spans import as_json, as_protobuf, batches, post_all
from benchmarks.table import Figure, Results, Row, growth
from mellow.base.home import Home
from mellow.formats.otlp.forwarding.cursor import Cursor, cursor_file

_STORED = "source:otlp"


def measure(bench: Bench) -> Results:
    few = 1_000 if bench.is_quick else 3_000
    yield f"OTLP, {10 * few:,} spans, beside {few:,}"
    (rate, peak), peer_rate, peer_peak = _intake(bench, 10 * few), None, None
    if program := bench.exposed_program("phoenix"):
        stored, most = phoenix.intake(program, _written(bench, few), bench.folder())
        peer_rate, peer_peak = Figure(stored, "stored/s", "Phoenix"), Figure(most, "MB", "Phoenix")
    yield Row("HTTP: intake of protobuf", Figure(rate, "stored/s"), peer_rate, at_least=20)
    yield Row("Peak memory", Figure(peak, "MB"), peer_peak)
    yield from growth(_import(bench, 10 * few), _import(bench, few))


def _intake(bench: Bench, spans: int) -> tuple[float, float]:
    home, folder = new_home(bench.folder()), _written(bench, spans)
    with serving(home) as (port, server):
        taken, peak = milliseconds(post_all, folder, port), megabytes(server.pid)
    return 1000 * count(home, _STORED) / taken, peak


def _import(bench: Bench, spans: int) -> dict[str, float]:
    home, path = new_home(bench.folder()), bench.folder() / "spans.jsonl"
    with path.open("wb") as file:
        file.writelines(as_json(batch) + b"\n" for batch in batches(bench.random, spans))
    taken = milliseconds(mellow, home, "import", path)
    if count(home, _STORED) < spans:
        raise BenchmarkError("Some spans were not imported.")
    return {"`mellow import`, JSON": taken, "`mellow forward`": _forwarding(bench, home, spans)}


def _forwarding(bench: Bench, home: Home, spans: int) -> float:
    """With their content, to a second Mellow."""
    collector = new_home(bench.folder())
    with serving(collector) as (port, _):
        with home.settings_file.open("a") as settings:
            settings.write(f'[forward]\nendpoint = "http://127.0.0.1:{port}"\ncontent = true\n')
        Cursor(seq=0).write(cursor_file(home))
        taken = milliseconds(mellow, home, "forward")
    if count(collector, "") < spans:
        raise BenchmarkError("Some records were not forwarded.")
    return taken


def _written(bench: Bench, spans: int) -> Path:
    folder = bench.folder()
    for number, batch in enumerate(batches(bench.random, spans)):
        (folder / f"{number:05}").write_bytes(as_protobuf(batch))
    return folder

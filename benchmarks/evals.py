"""`mellow eval` beside promptfoo. Both start one small program for each case, four at once."""

import json
import resource
import shlex
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench, milliseconds
from benchmarks.logs import new_home
from benchmarks.processes import BenchmarkError, environment, listening, mellow
from benchmarks.table import Figure, Results, Row, against, growth

_AT_ONCE = 4
_ANSWER = "forty-two"
_PROGRAM = """\
import json, sys, urllib.request
body = {"model": "bench", "messages": [{"role": "user", "content": sys.argv[2]}]}
headers = {"Content-Type": "application/json"}
request = urllib.request.Request(sys.argv[1], json.dumps(body).encode(), headers)
print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
"""
_OFFLINE = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")


def measure(bench: Bench) -> Results:
    cases = 20 if bench.is_quick else 100
    yield f"An eval of {cases} cases"
    folder = bench.folder()
    home = new_home(folder / "home")
    questions = [f"How many of item {bench.random.getrandbits(32)}?" for _ in range(cases)]
    (folder / "agent.py").write_text(_PROGRAM)
    (folder / "good.toml").write_text(f'[[requirements]]\nmatches = "{_ANSWER}"\n')
    with listening([sys.executable, "-m", "benchmarks.upstream", "0"], folder) as (port, _):
        url = f"http://127.0.0.1:{port}/v1/chat/completions"
        program = [sys.executable, "-S", str(folder / "agent.py"), url]

        def for_each_case(work: Callable[[str], object]) -> None:
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                list(pool.map(work, questions))

        def alone() -> None:
            for_each_case(lambda one: subprocess.check_output([*program, one]))

        def ours(repeat: int = 1) -> None:
            options = ["--require", folder / "good.toml", "--repeat", repeat, "--yes", "--json"]
            result = json.loads(mellow(home, "eval", "tag:v1", *options))
            if result["after"]["passed"] != cases * repeat:
                raise BenchmarkError(f"Not every rerun passed: {result['after']}")

        for_each_case(lambda one: mellow(home, "run", "--tag", "v1", "--", *program, one))
        works: dict[str, Callable[[], None]] = {"": ours, "the programs alone": alone}
        if promptfoo := bench.program("promptfoo"):
            works["promptfoo"] = _promptfoo(promptfoo, folder, program, questions)
        for work in works.values():
            work()
        rounds = [{name: _timed(work) for name, work in works.items()} for _ in range(bench.rounds)]
        wall, cpu = ({n: median(one[n][i] for one in rounds) for n in works} for i in (0, 1))
        rates = {name: Figure(1000 * cases / taken, "/s", name) for name, taken in wall.items()}
        peers = [rates["promptfoo"]] if promptfoo else []
        yield from against("Cases a second", rates[""], peers, at_least=2)
        yield Row("″", rates[""], rates["the programs alone"])
        for name in list(works)[1:]:
            yield Row("CPU time", Figure(cpu[""], "ms"), Figure(cpu[name], "ms", name))
        if not bench.is_quick:
            work_name = "Ten reruns of each, beside one"
            yield from growth({work_name: milliseconds(ours, 10)}, {work_name: wall[""]})


def _timed(work: Callable[[], None]) -> tuple[float, float]:
    """Milliseconds on the clock, and of the processes' CPU time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    wall = milliseconds(work)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def _promptfoo(
    path: str, folder: Path, program: list[str], questions: list[str]
) -> Callable[[], None]:
    config = {
        "prompts": ["{{question}}"],
        "providers": [f"exec: {shlex.join(program)}"],
        "defaultTest": {"assert": [{"type": "regex", "value": _ANSWER}]},
        "tests": [{"vars": {"question": question}} for question in questions],
    }
    (folder / "promptfooconfig.json").write_text(json.dumps(config))
    variables = environment(folder) | {f"PROMPTFOO_DISABLE_{name}": "1" for name in _OFFLINE}
    variables["PROMPTFOO_CONFIG_DIR"] = str(folder / "promptfoo")
    command = [path, "eval", "--no-cache", "--no-table", "--no-progress-bar", f"-j{_AT_ONCE}"]

    def work() -> None:
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        if done.returncode or f"{len(questions)} passed" not in done.stdout:
            raise BenchmarkError(f"promptfoo: {done.stdout[-1000:]}{done.stderr[-1000:]}")

    return work

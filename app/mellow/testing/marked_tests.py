"""The hooks that run each marked test against its recording, or record it.

A recording covers the test and its function-scoped fixtures. A fixture of wider scope has
recordings of its own, since which test sets it up depends on which tests are run.
"""

import inspect
import os
import shlex
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from mellow.base.errors import MellowError
from mellow.base.text import plural
from mellow.testing.clients import redirected
from mellow.testing.paths import recording_path
from mellow.testing.proxy_client import ProxyClient
from mellow.testing.stand_ins import standing_in

_MARKER_USAGE = 'The marker takes only a list of rules, as in mellow(ignore=["dates"]).'
_OUTCOMES = {
    "written": "written",
    "unchanged": "unchanged",
    "failed": "not written, because the test failed or was skipped",
}


@dataclass
class _Recording:
    """One use of a recording: by a test, or by the setup or teardown of a shared fixture."""

    path: Path
    test: pytest.Item
    problem: str | None = None
    """Why it cannot be used. Every request is then refused."""
    has_failed: bool = False
    patches: ExitStack = field(default_factory=ExitStack)


class MarkedTests:
    """The plugin's hooks. They are registered only if a marked test was collected."""

    def __init__(
        self, config: pytest.Config, marked: Sequence[pytest.Item], keys: Mapping[str, str]
    ) -> None:
        self._config = config
        self._mode: str = config.option.mellow
        self._marked = set(marked)
        self._fixture_names = {name for one in marked for name in getattr(one, "fixturenames", ())}
        self._keys = keys
        self._proxy = ProxyClient()
        self._proxy.start()
        self._item: pytest.Item | None = None
        """The marked test that is running."""
        self._active: _Recording | None = None
        self._outcomes: list[str] = []
        """What became of recordings since the last report."""

    def pytest_unconfigure(self) -> None:
        if self._active:
            self._active.patches.close()
        self._proxy.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, object]:
        __tracebackhide__ = True
        self._item = item if item in self._marked else None
        with self._failing_on_refusal():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        __tracebackhide__ = True
        self._begin_test()
        with self._failing_on_refusal():
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: "pytest.FixtureDef[Any]", request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if fixturedef.scope == "function":
            self._begin_test()
            return (yield)
        file = _file_of(fixturedef, request)
        if self._active or not file or fixturedef.argname not in self._fixture_names:
            return (yield)
        if not self._item:
            # Marked tests will get the client that it makes.
            with standing_in(self._keys, is_shared=True):
                return (yield)
        names = _names_of_fixture(request)
        setup = _Recording(recording_path(file, [*names, "setup"]), self._item)
        teardown = _Recording(recording_path(file, [*names, "teardown"]), self._item)
        # Finalizers run in reverse, so these two stand around the fixture's own.
        request.addfinalizer(lambda: self._end(teardown))
        self._begin(setup)
        try:
            with self._failing_on_refusal():
                value = yield
        except BaseException:
            setup.has_failed = True
            raise
        finally:
            self._end(setup)
        request.addfinalizer(lambda: self._begin(teardown))
        return value

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: "pytest.CallInfo[None]"
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._active and not report.passed and not hasattr(report, "wasxfail"):
            self._active.has_failed = True
        if call.when == "teardown":
            # A report's attributes reach xdist's main process, which prints the summary.
            report.mellow_recordings = self._outcomes  # type: ignore[attr-defined]
            self._outcomes = []
        return report

    def _begin_test(self) -> None:
        """Starts the test's own recording, once the fixtures of wider scope are set up."""
        item = self._item
        if item is None or self._active:
            return
        recording = _Recording(recording_path(item.path, _names_in_file(item)), item)
        self._begin(recording)
        item.addfinalizer(lambda: self._end(recording))

    def _begin(self, recording: _Recording) -> None:
        if self._active:  # A shared fixture ends within a test, whose recording covers that.
            return
        try:
            keys = self._start_proxy(recording)
        except MellowError as error:
            recording.problem = str(error)
            keys = self._ask("replay", path=None, ignore=[], asks_model=False)["keys"]
        if self._mode != "record":
            recording.patches.enter_context(standing_in({**self._keys, **keys}, is_shared=False))
        recording.patches.enter_context(redirected(self._proxy.variables))
        self._active = recording

    def _start_proxy(self, recording: _Recording) -> dict[str, str]:
        """Has the proxy record or replay. Returns the stand-ins for the recording's keys."""
        ignore = [*self._config.getini("mellow_ignore"), *_rules_of(recording.test)]
        if self._mode == "record":
            self._ask("record", test=recording.path.stem, ignore=ignore)
            return {}
        path = str(recording.path) if recording.path.exists() else None
        answer = self._ask(
            "replay", path=path, ignore=ignore, asks_model=self._mode == "live-model"
        )
        return dict(answer["keys"])

    def _end(self, recording: _Recording) -> None:
        __tracebackhide__ = True
        if recording is not self._active:
            return
        self._active = None
        recording.patches.close()
        try:
            answer = self._ask("end")
            if self._mode == "record" and not recording.problem:
                self._save(recording)
        except MellowError as error:
            _fail(f"mellow: {self._shown(recording.path)} was not written. {error}")
        if answer["refused"]:
            _fail(self._refusal(recording, answer))
        if answer.get("unused") and not recording.has_failed:
            warning = (
                f"{answer['unused']}. To drop what is not needed, {self._how_to_record(recording)}"
            )
            recording.test.warn(pytest.PytestWarning(warning))

    def _save(self, recording: _Recording) -> None:
        if recording.has_failed:
            self._outcomes.append("failed")
        else:
            self._outcomes.append(self._proxy.ask("save", path=str(recording.path))["saved"])

    @contextmanager
    def _failing_on_refusal(self) -> Iterator[None]:
        """Fails the test for a refused request, whatever the code under test made of the error."""
        __tracebackhide__ = True
        try:
            yield
        except (Exception, pytest.fail.Exception, pytest.skip.Exception):
            self._check()
            raise
        self._check()

    def _check(self) -> None:
        __tracebackhide__ = True
        recording = self._active
        if not recording:
            return
        answer = self._ask("check")
        if recording.problem:
            _fail(f"mellow: {recording.problem}")
        if answer["refused"]:
            _fail(self._refusal(recording, answer))

    def _refusal(self, recording: _Recording, answer: Mapping[str, Any]) -> str:
        path = self._shown(recording.path)
        advice = self._how_to_record(recording)
        if not recording.path.exists():
            return f"mellow: There is no recording at {path}.\nTo make it, {advice}"
        lines = [*answer["refused"], f"The recording is {path}."]
        if answer["is_model"] and self._mode == "replay":
            lines.append("To try the change with the recorded tools, add --mellow=live-model.")
        lines.append(f"To keep the change, {advice}")
        return "\n".join(lines)

    def _how_to_record(self, recording: _Recording) -> str:
        test = self._config.cwd_relative_nodeid(recording.test.nodeid)
        return f"run: pytest --mellow=record {shlex.quote(test)}"

    def _shown(self, path: Path) -> str:
        return os.path.relpath(path, self._config.invocation_params.dir)

    def _ask(self, command: str, **arguments: Any) -> dict[str, Any]:
        return self._proxy.ask(command, environment=dict(os.environ), **arguments)


def summary_lines(reports: Mapping[str, Sequence[object]]) -> list[str]:
    """What `--mellow=record` did, from pytest's reports by their status."""
    counts: Counter[str] = Counter()
    for group in reports.values():
        for report in group:
            counts.update(getattr(report, "mellow_recordings", ()))
    return [
        f"mellow: {plural(counts[outcome], 'recording')} {words}."
        for outcome, words in _OUTCOMES.items()
        if counts[outcome]
    ]


def _fail(message: str) -> None:
    """Fails the test with only this message. An SDK's error about the refusal adds nothing."""
    __tracebackhide__ = True
    raise pytest.fail.Exception(message, pytrace=False) from None


def _rules_of(test: pytest.Item) -> list[str]:
    """The `ignore` rules of the markers on a test, its class and its module."""
    rules: list[str] = []
    for marker in test.iter_markers("mellow"):
        given = marker.kwargs.get("ignore", [])
        if isinstance(given, str):
            given = [given]
        if marker.args or marker.kwargs.keys() - {"ignore"} or not isinstance(given, list | tuple):
            raise MellowError(_MARKER_USAGE)
        rules += map(str, given)
    return rules


def _names_in_file(node: Any) -> list[str]:
    """The names of a test and of the classes around it."""
    return [one.name for one in node.listchain() if isinstance(one, pytest.Item | pytest.Class)]


def _names_of_fixture(request: pytest.FixtureRequest) -> list[str]:
    name = request.fixturename or ""
    if hasattr(request, "param"):
        name += f"[{getattr(request, 'param_index', 0)}]"
    return [*_names_in_file(request.node), name]


def _file_of(fixturedef: "pytest.FixtureDef[Any]", request: pytest.FixtureRequest) -> Path | None:
    """The file beside which a shared fixture's recordings go, or None for a plugin's fixture."""
    source = None
    with suppress(TypeError):
        source = inspect.getsourcefile(inspect.unwrap(fixturedef.func))
    if not source:
        return None
    file = Path(source)
    if "site-packages" in file.parts or not file.is_relative_to(request.config.rootpath):
        return None
    if fixturedef.scope in ("class", "module"):
        return Path(request.node.path)
    return file

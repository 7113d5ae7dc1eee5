"""pytest's entry point. Every suite loads it, so the rest is imported only by one that uses it."""

from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import pytest

from mellow.testing.paths import find_recordings

_STAND_INS = pytest.StashKey[dict[str, str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("mellow").addoption(
        "--mellow",
        choices=("replay", "record", "live-model"),
        default="replay",
        help="For tests marked mellow: answer from their recordings (replay, the default), write "
        "those (record), or ask the model and replay the rest (live-model).",
    )
    parser.addini(
        "mellow_ignore",
        "What is not compared with a recording: header:NAME, body:PATH, query:NAME, host:NAME, "
        "dates or ids.",
        type="args",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "mellow(ignore=[RULE, ...]): answer the test's HTTP requests from its recording, in "
        "recordings/ beside its file. --mellow=record writes it.",
    )


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    with _keys_for_imports(early_config):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    with _keys_for_imports(session.config):
        return (yield)


def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    if config.option.collectonly or config.pluginmanager.has_plugin("mellow-run"):
        return
    marked = [item for item in session.items if item.get_closest_marker("mellow")]
    if marked:
        from mellow.testing.marked_tests import MarkedTests

        tests = MarkedTests(config, marked, config.stash.get(_STAND_INS, {}))
        config.pluginmanager.register(tests, "mellow-run")


def pytest_terminal_summary(
    terminalreporter: "pytest.TerminalReporter", config: pytest.Config
) -> None:
    if config.option.mellow == "record":
        from mellow.testing.marked_tests import summary_lines

        for line in summary_lines(terminalreporter.stats):
            terminalreporter.write_line(line)


def _keys_for_imports(config: pytest.Config) -> AbstractContextManager[None]:
    """Sets stand-ins for missing API keys, since a module may make its client on import."""
    options = config.known_args_namespace
    if _STAND_INS not in config.stash:
        config.stash[_STAND_INS] = {}
        if getattr(options, "mellow", None) != "record":
            recordings = find_recordings(_places_to_collect(config))
            if recordings:
                from mellow.testing.stand_ins import keys_in

                config.stash[_STAND_INS] = keys_in(recordings)
    if not config.stash[_STAND_INS]:
        return nullcontext()
    from mellow.testing.stand_ins import standing_in

    return standing_in(config.stash[_STAND_INS], is_shared=True)


def _places_to_collect(config: pytest.Config) -> list[Path]:
    """The files and folders that pytest will collect. It works them out too late for conftests."""
    folder = config.invocation_params.dir
    named = [folder / one.partition("::")[0] for one in config.known_args_namespace.file_or_dir]
    if named:
        return named
    usual = []
    if folder == config.rootpath:
        usual = [folder / one for one in config.getini("testpaths")]
    if usual and all(path.exists() for path in usual):
        return usual
    return [folder]

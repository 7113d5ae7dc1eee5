"""Keeps a rerun from starting on the files that an earlier run left behind.

Once one rerun has mended a file, every later one passes, whatever it does. Mellow never restores a
file itself, since the user may be editing there. It notices, and runs the user's reset command.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mellow.analysis.traces import load_actions
from mellow.base import jsontext
from mellow.base.errors import MellowError
from mellow.base.records import Record
from mellow.base.text import as_text, first_few, one_line
from mellow.capture.linking import end_of
from mellow.store.filters import parse_filter
from mellow.store.read.reader import LogReader

_RUNS = parse_filter("kind:run source:run")
_RECENT_RUNS = 50
_JSON_ESCAPE = re.compile(r"\\[nrt]")
_WORD = re.compile(r"[\w./@+-]{1,300}")
_QUOTED = re.compile(r"""(?<=["'])[\w./@+ -]{1,300}(?=\\?["'])""")


class Leftovers:
    """Finds the files that a run's tool calls named, and that last changed during that run."""

    def __init__(self, log: LogReader) -> None:
        self._log = log
        self._named_in: dict[str, set[str]] = {}
        """For each run's id, the words of its tools' arguments."""

    async def in_folder(self, folder: Path, original: Record) -> list[str]:
        """The files in the folder that are as the original or a recent run left them."""
        recent = await self._log.page(_RUNS, limit=_RECENT_RUNS)
        runs_naming: defaultdict[str, list[Record]] = defaultdict(list)
        for run in (original, *recent):
            for word in await self._words_of(run):
                runs_naming[word].append(run)
        found = set()
        for word, runs in runs_naming.items():
            with suppress(OSError, ValueError):
                path = folder / word
                changed_us = path.stat().st_mtime_ns // 1000
                if path.is_file() and any(r.started_us <= changed_us <= end_of(r) for r in runs):
                    found.add(str(path.resolve().relative_to(folder.resolve())))
        return sorted(found)

    async def _words_of(self, run: Record) -> set[str]:
        if run.id not in self._named_in:
            actions = (await load_actions(self._log, run.trace_id or "")).actions
            given = [jsontext.parse(one.call.arguments) or one.call.arguments for one in actions]
            text = _JSON_ESCAPE.sub(" ", jsontext.dumps(given))
            self._named_in[run.id] = {*_WORD.findall(text), *_QUOTED.findall(text)}
        return self._named_in[run.id]


def about_leftovers(files: Sequence[str]) -> str:
    """Says that these files would mislead a rerun, and what to do."""
    named = first_few(files)
    return (
        f"An earlier run changed {named}, and a rerun would start from that. On the command "
        "line, give what restores the folder before each rerun, such as --reset 'git checkout .', "
        "or --reset true if it does not matter."
    )


async def reset_folder(command: str, folder: Path) -> None:
    """Runs the user's shell command there. Raises MellowError if it fails."""
    process = await asyncio.create_subprocess_shell(
        command,
        cwd=folder,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        _, errors = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        said = one_line(as_text(errors), 200)
        raise MellowError(f"The reset command ended with exit {process.returncode}. {said}".strip())

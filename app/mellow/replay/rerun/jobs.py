"""Records evals and bisections in the log as jobs, so that a stopped one can be resumed."""

import asyncio
import hashlib
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mellow.base import jsontext
from mellow.base.records import Content, Entry, Payload, Record, new_id
from mellow.base.units import SECOND, now
from mellow.capture.linking import end_of
from mellow.core import Core
from mellow.replay.rerun.plan import Plan
from mellow.store.filters import parse_filter
from mellow.store.read.labels import labels_of
from mellow.store.read.steps import forks_of

_SHORTEST_TIME_LIMIT_SECONDS = 300
_JOBS_SEARCHED = 200
_MAX_FILES = 50_000
_NOT_SOURCE = {"node_modules", "__pycache__", ".git", ".venv", "venv"}


class Job(NamedTuple):
    """An eval or a bisection. It has a `system` record for its start, and one for its end."""

    tool: str
    """What kind of job it is, such as `eval`."""
    key: str
    """A hash of all that decides its reruns."""
    tag: str
    """What its reruns are tagged with."""
    started_us: int


def time_limit(plan: Plan) -> float:
    """How many seconds an unwatched rerun may take, unless the user says."""
    return max(_SHORTEST_TIME_LIMIT_SECONDS, 10 * (plan.original.duration_us or 0) / SECOND)


def job_key(core: Core, *settings: Any) -> str:
    masked = core.capture.caught_up_masker().text(repr(settings))
    return hashlib.sha256(masked.encode(errors="replace")).hexdigest()[:32]


async def note_job(core: Core, job: Job, text: str, *, is_done: bool) -> None:
    """Records that a job has started or ended. `text` is the record's gist."""
    text = core.capture.caught_up_masker().text(text)
    record = Record(new_id(), now(), "system", "system", "", outcome="ok", tool=job.tool)
    record = record.with_label(f"{job.tool.capitalize()} {job.tag}").with_gist(text)
    state = Payload(body=jsontext.dumps(job._asdict() | {"is_done": is_done}).encode())
    await core.recorder.record(Entry(record, Content(state, Payload(body=text.encode()))))


async def _recent_jobs(core: Core, tool: str) -> list[tuple[Job, bool]]:
    """Jobs with whether they were done, as each record left them, the newest first."""
    found = []
    records = await core.log.page(parse_filter(f"source:system tool:{tool}"), limit=_JOBS_SEARCHED)
    for record in sorted(records, key=lambda record: -record.started_us):
        request = (await core.log.entry(record)).content.request
        state = jsontext.parse(request.body) if request else None
        if state:
            is_done = state.pop("is_done")
            found.append((Job(**state), is_done))
    return found


async def new_job(core: Core, tool: str, key: str, tag: str | None = None) -> Job:
    """A job that starts now. Without a `tag` it gets the next number, as in `eval-3`."""
    if tag is None:
        numbers = [job.tag.removeprefix(f"{tool}-") for job, _ in await _recent_jobs(core, tool)]
        last = max((int(number) for number in numbers if number.isdecimal()), default=0)
        tag = f"{tool}-{last + 1}"
    return Job(tool, key, tag, now())


async def stopped_job(
    core: Core, tool: str, key: str, plans: Sequence[Plan], files: Iterable[Path] = ()
) -> tuple[Job, list[Record]] | None:
    """The last job with this key if it never ended, with the root of each rerun that did.

    It is None if a file of the program has changed since: old reruns would be of other code.
    """
    same = [(job, is_done) for job, is_done in await _recent_jobs(core, tool) if job.key == key]
    if not same:
        return None
    job, is_done = same[0]
    if is_done:
        return None
    roots = []
    for original in {plan.original.id: plan.original for plan in plans}.values():
        forks = await forks_of(core.log, original)
        roots += [fork for fork in forks if fork.started_us >= job.started_us]
    labels = await labels_of(core.log, [root.trace_id or "" for root in roots])
    roots = [root for root in roots if job.tag in labels[root.trace_id or ""].tags]
    ended = [root for root in roots if root.outcome not in ("cancelled", "interrupted")]
    if not ended:
        return None
    places = {*files, core.home.agents_folder, *_places_of(plans)}
    own = core.home.log_file.parent
    if await asyncio.to_thread(_has_changed, places, own, max(map(end_of, roots)) / SECOND):
        return None
    return job, ended


def _places_of(plans: Sequence[Plan]) -> Iterator[Path]:
    """Where the programs' code is: their folders, and those of the files that they name."""
    for folder, command in {(plan.folder, plan.command) for plan in plans}:
        if folder and command:
            yield Path(folder)
            with suppress(ValueError, OSError):
                named = [Path(folder, word) for word in shlex.split(command)[1:]]
                yield from [path.parent for path in named if os.path.isfile(path)]  # noqa: PTH113


def _has_changed(places: Iterable[Path], own_folder: Path, since: float) -> bool:
    """Whether a file there is newer than `since`. Too many files to check count as changed."""
    waiting = [str(place) for place in places]
    for count, path in enumerate(waiting):
        if count > _MAX_FILES:
            return True
        with suppress(OSError):
            if os.path.isfile(path):  # noqa: PTH113
                if os.stat(path).st_mtime > since:  # noqa: PTH116
                    return True
            elif path != str(own_folder):
                with os.scandir(path) as entries:
                    waiting += [
                        entry.path
                        for entry in entries
                        if entry.name not in _NOT_SOURCE
                        and (entry.is_file() or entry.is_dir(follow_symlinks=False))
                    ]
    return False

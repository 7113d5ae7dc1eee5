"""Runs all the checks at once, and keeps their results in a fixed order."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

from mellow.base.home import Home
from mellow.base.jsontext import Json
from mellow.doctor import agents, files, probe, providers, server, terminal
from mellow.doctor.agents import check_code
from mellow.doctor.check import Check, Section
from mellow.doctor.context import CheckContext, CheckOptions
from mellow.doctor.redaction import Redactor
from mellow.doctor.render import this_build

_JOB_SECONDS = 20
_START_TOOLS_SECONDS = 90


class _Job(NamedTuple):
    """The checks that fill one section."""

    title: str
    checks: Callable[[], AsyncGenerator[Check, None]]
    place: str = ""
    seconds: float | None = None
    """Its time limit, if that is not the usual one."""


class CheckRunner:
    """One run of the doctor. Its sections can be read while it is still running."""

    def __init__(self, home: Home, options: CheckOptions | None = None) -> None:
        self.home = home
        self.options = options or CheckOptions()
        self.is_done = False
        self._sections: list[Section] = []
        self._hosts: set[str] = set()

    @property
    def has_failed(self) -> bool:
        return any(
            check.state == "failed" for section in self._sections for check in section.checks
        )

    def sections(self, *, redact: bool = False) -> list[Section]:
        """The sections so far. One that finished without a check is left out."""
        shown = [section for section in self._sections if section.checks or not section.is_done]
        if redact:
            return list(map(self.redactor().section, shown))
        return shown

    def redactor(self) -> Redactor:
        """A redactor that knows the hosts which the checks have named."""
        return Redactor(self.home, self._hosts)

    def as_json(self, *, redact: bool = False) -> Json:
        checks = [
            {"section": section.title, "place": section.place or None, **asdict(check)}
            for section in self.sections(redact=redact)
            for check in section.checks
        ]
        return {"ok": not self.has_failed, "build": this_build(), "checks": checks}

    async def run(self, on_change: Callable[[], None] = lambda: None) -> None:
        """Run every check, and call `on_change` whenever there is more to show."""
        async with (
            CheckContext.open(self.home, self.options) as context,
            asyncio.TaskGroup() as group,
        ):
            self._hosts = context.hosts
            for job in _jobs(context):
                section = Section(job.title, context.masker.text(job.place))
                self._sections.append(section)
                group.create_task(_run_job(section, job, context, on_change))
            on_change()
        self.is_done = True
        on_change()


def _jobs(context: CheckContext) -> Iterator[_Job]:
    tool_seconds = _START_TOOLS_SECONDS if context.options.start_tools else None
    yield _Job("This machine", partial(_check_machine, context), seconds=tool_seconds)
    yield _Job("Log", partial(files.check_log, context))
    yield _Job("Server", partial(server.check_server, context))
    yield _Job("Providers", partial(providers.check_discovery, context))
    for provider in (*context.declared, *context.candidates):
        context.origin(provider.base_url)
        checks = partial(providers.check_provider, context, provider)
        yield _Job(f"Provider {provider.name}", checks, provider.base_url)
    yield _Job("Agents", partial(agents.check_files, context))
    for agent in context.agents:
        checks = partial(agents.check_agent, context, agent)
        yield _Job(f"Agent {agent.title}", checks, seconds=tool_seconds)
    yield _Job("Workspaces", partial(agents.check_workspaces, context))
    yield _Job("Probe", partial(probe.check_model, context), seconds=probe.SECONDS)


async def _check_machine(context: CheckContext) -> AsyncGenerator[Check, None]:
    for check in (*files.check_settings(context), files.check_disk(context.home)):
        yield check
    yield terminal.check_terminal()
    yield terminal.check_clipboard()
    if context.settings is None:
        return
    for reference in context.settings.plugins:
        yield await check_code(context, "plugin", reference, context.home.settings_file)


async def _run_job(
    section: Section, job: _Job, context: CheckContext, on_change: Callable[[], None]
) -> None:
    """Add a job's checks to its section. A timeout or a crash becomes a failed check."""

    def add(check: Check) -> None:
        section.checks.append(check.map_text(context.masker.text))
        on_change()

    seconds = job.seconds or _JOB_SECONDS
    try:
        async with asyncio.timeout(seconds), aclosing(job.checks()) as checks:
            async for check in checks:
                add(check)
    except TimeoutError:
        detail = (
            f"The next check did not end within {seconds:g} s, and any after it were not tried."
        )
        add(Check("time", "failed", detail, "Run the doctor again, once the machine is less busy."))
    except Exception as error:  # A crash in one job must not hide what the others find.
        detail = f"The next check ended with {type(error).__name__}."
        add(Check("doctor", "failed", detail, "Report this as a bug in Mellow.", str(error)))
    section.is_done = True
    on_change()

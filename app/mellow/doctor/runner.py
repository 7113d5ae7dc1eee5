"""Runs all the stages at once, and keeps what they find in a fixed order."""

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

_LOOKING_SECONDS = 20
_STARTING_SECONDS = 90


class _Job(NamedTuple):
    title: str
    checks: Callable[[], AsyncGenerator[Check, None]]
    place: str = ""
    seconds: float | None = None
    """Instead of the usual time limit."""


class CheckRunner:
    def __init__(self, home: Home, wishes: CheckOptions | None = None) -> None:
        self.home, self.wishes = home, wishes or CheckOptions()
        self.is_done = False
        self._sections: list[Section] = []
        self._hosts: set[str] = set()

    @property
    def has_failed(self) -> bool:
        return any(c.state == "failed" for section in self._sections for c in section.checks)

    def sections(self, *, redact: bool = False) -> list[Section]:
        """As they now stand. One that ended with nothing to say is left out."""
        shown = [section for section in self._sections if section.checks or not section.is_done]
        return list(map(self.redactor().section, shown)) if redact else shown

    def redactor(self) -> Redactor:
        """It knows the hosts that the checks have met."""
        return Redactor(self.home, self._hosts)

    def as_json(self, *, redact: bool = False) -> Json:
        checks = [
            {"section": section.title, "place": section.place or None, **asdict(check)}
            for section in self.sections(redact=redact)
            for check in section.checks
        ]
        return {"ok": not self.has_failed, "build": this_build(), "checks": checks}

    async def run(self, on_change: Callable[[], None] = lambda: None) -> None:
        async with CheckContext.open(self.home, self.wishes) as visit, asyncio.TaskGroup() as group:
            self._hosts = visit.hosts
            for job in _jobs(visit):
                self._sections.append(section := Section(job.title, visit.masker.text(job.place)))
                group.create_task(_fill(section, job, visit, on_change))
            on_change()
        self.is_done = True
        on_change()


def _jobs(visit: CheckContext) -> Iterator[_Job]:
    patience = _STARTING_SECONDS if visit.wishes.start_tools else None
    yield _Job("This machine", partial(_machine, visit), seconds=patience)
    yield _Job("Log", partial(files.check_log, visit))
    yield _Job("Server", partial(server.check_server, visit))
    yield _Job("Providers", partial(providers.check_discovery, visit))
    for provider in (*visit.declared, *visit.candidates):
        visit.origin(provider.base_url)
        checks = partial(providers.check_provider, visit, provider)
        yield _Job(f"Provider {provider.name}", checks, provider.base_url)
    yield _Job("Agents", partial(agents.check_files, visit))
    for agent in visit.agents:
        checks = partial(agents.check_agent, visit, agent)
        yield _Job(f"Agent {agent.title}", checks, seconds=patience)
    yield _Job("Workspaces", partial(agents.check_workspaces, visit))
    yield _Job("Probe", partial(probe.check_model, visit), seconds=probe.SECONDS)


async def _machine(visit: CheckContext) -> AsyncGenerator[Check, None]:
    for check in (*files.check_settings(visit), files.check_disk(visit.home)):
        yield check
    yield terminal.check_terminal()
    yield terminal.check_clipboard()
    for reference in visit.settings.plugins if visit.settings else ():
        yield await check_code(visit, "plugin", reference, visit.home.settings_file)


async def _fill(
    section: Section, job: _Job, visit: CheckContext, on_change: Callable[[], None]
) -> None:
    def add(check: Check) -> None:
        section.checks.append(check.reworded(visit.masker.text))
        on_change()

    seconds = job.seconds or _LOOKING_SECONDS
    try:
        async with asyncio.timeout(seconds), aclosing(job.checks()) as checks:
            async for check in checks:
                add(check)
    except TimeoutError:
        late = f"The next check did not end within {seconds:g} s, and any after it were not tried."
        add(Check("time", "failed", late, "Run the doctor again, once the machine is less busy."))
    except Exception as error:  # One stage's surprise must not hide what the others find.
        surprise = f"The next check ended with {type(error).__name__}."
        add(Check("doctor", "failed", surprise, "Report this as a bug in Mellow.", str(error)))
    section.is_done = True
    on_change()

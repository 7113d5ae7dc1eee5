"""Shows the doctor's checks as they come."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from textual.app import ComposeResult

from mellow.base.errors import UsageError
from mellow.base.text import Line, plain_text
from mellow.base.units import now, to_datetime
from mellow.doctor.check import Section
from mellow.doctor.context import CheckOptions
from mellow.doctor.probe import MOST_TOKENS
from mellow.doctor.render import as_text, count_line
from mellow.doctor.runner import CheckRunner
from mellow.tui import clipboard
from mellow.tui.keygate import KeyGate
from mellow.tui.pane import DashboardSource
from mellow.tui.server.page import Page
from mellow.views.doctor import doctor_lines
from mellow_widgets.dialogs import Option
from mellow_widgets.viewer import Position, Viewer

_START_TOOLS = Option(
    CheckOptions(start_tools=True),
    "Tools and plugins",
    "runs your code, and calls no tool",
    "yours",
)


class DoctorPage(Page):
    """Runs the doctor's checks, and shows each result as it arrives."""

    DEFAULT_CSS = "DoctorPage > Viewer { height: 1fr; padding-left: 1; }"

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.viewer = Viewer()
        self.runner: CheckRunner | None = None
        self._has_scrolled = False
        self._started_us = 0

    @property
    def status_line(self) -> Line:
        if not self.runner:
            return ()
        counts = count_line(self.runner.sections())
        if not self.runner.is_done:
            return [("checking…  ", "accent"), *counts]
        return [*counts, (f"  at {to_datetime(self._started_us):%H:%M}", "muted")]

    @property
    def actions(self) -> Collection[str]:
        return "check", "probe", "copy"

    def compose(self) -> ComposeResult:
        yield self.viewer

    def activate(self) -> None:
        self.give_focus(self.viewer)
        if self.runner is None:
            self.run_checks()

    def on_resize(self) -> None:
        self._show()

    def on_viewer_scrolled(self) -> None:
        self._has_scrolled = True

    def run_checks(self, options: CheckOptions | None = None) -> None:
        runner = CheckRunner(self.source.home, options)
        self.runner = runner
        self._has_scrolled = False
        self._started_us = now()
        self.viewer.show([], at_end=runner.options.probe)
        self.spawn(partial(runner.run, self._show), "checks")

    async def probe(self) -> None:
        """Asks for a model to probe, or whether to start the tools, and runs the checks again."""
        options = []
        for listing in await self.source.live_core.catalogue.listings(max_age=5):
            for model in listing.chat_models:
                name = f"{listing.provider.name}/{model}"
                probe = CheckOptions(probe=True, model=name)
                if listing.provider.origin.is_local:
                    options.append(Option(probe, name, tag="local"))
                else:
                    options.append(Option(probe, name, "may cost a little", tag="cloud"))
        options.sort(key=lambda option: option.tag != "local")
        title = f"Probe a model with up to 4 requests of {MOST_TOKENS} tokens, or start the tools"
        chosen = await self.ask.pick(title, [*options, _START_TOOLS])
        self.run_checks(chosen)

    async def copy(self) -> None:
        if not self.runner or not self.runner.is_done:
            raise UsageError("The checks are still running.")
        if await clipboard.copy(self.app, as_text(self.runner.sections(redact=True))):
            self.show_status("Copied the checks, redacted.", "good")
        else:
            self.show_status(
                "Sent the redacted checks to your terminal's clipboard. "
                "If nothing pastes, `mellow doctor --redact` prints them."
            )

    def _show(self) -> None:
        runner = self.runner
        if runner:
            sections = [self._with_keys_in(section) for section in runner.sections()]
            # The viewer has a column of padding, and one for its scroll bar.
            self.viewer.update(doctor_lines(sections, self.size.width - 2))
            if runner.is_done and not self._has_scrolled and not runner.options.probe:
                self._bring_failure_into_view()
            self.post_message(self.Changed())

    def _with_keys_in(self, section: Section) -> Section:
        checks = []
        for check in section.checks:
            if check.stage == "providers" and check.state == "warning":
                key = self.key_of("connect")
                checks.append(replace(check, next_step=f"`{key}` connects a model."))
            else:
                checks.append(replace(check, next_step=self.with_keys(check.next_step or "")))
        return replace(section, checks=checks)

    def _bring_failure_into_view(self) -> None:
        rows = (row for row, line in enumerate(self.viewer.lines) if "  ✗ " in plain_text(line))
        row = next(rows, 0)
        if row > self.viewer.size.height - 4:
            self.viewer.go_to(Position(max(0, row - 4), 0))

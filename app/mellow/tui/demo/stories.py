"""The demo's stories. Each makes real runs, and then says which keys to press."""

import asyncio
from typing import TYPE_CHECKING, NamedTuple, cast

from mellow.analysis.evals import Judge
from mellow.analysis.traces import label_run
from mellow.base.labels import Labels
from mellow.base.text import Line
from mellow.replay.evals import EvalOptions
from mellow.tui import tabs
from mellow.tui.demo.setup import REQUIREMENTS_FILE
from mellow.tui.evals.checks import Checks
from mellow.tui.keygate import release_keys

if TYPE_CHECKING:
    from mellow.tui.app import MellowApp
    from mellow.tui.evals.pane import Evals
    from mellow.tui.sandbox.pane import Sandbox
    from mellow.tui.traces.pane import Traces

_CASES = (
    "How many AB-100 are in stock?",
    "Any ab-200 left?",
    "Do you have xs-1?",
    "Is zz-7 in stock?",
    "I need two AB-200.",
    "Can I still order cd-31?",
    "Is xs-2 back yet?",
    "How many ef-5 are there?",
    "Check CD-13 for me.",
    "What about ab-100?",
)
_NEW_RULE = "Write each SKU in upper case."
_RIGHT_TOTAL = "$84"
_AT_ONCE = 10


class _Story(NamedTuple):
    """What the user is told once a story's runs are made."""

    situation: str
    steps: str
    """One line of at most 73 columns, with what to press between backticks."""

    @property
    def steps_line(self) -> Line:
        parts = f"Demo: {self.steps}".split("`")
        return [(text, "accent" if index % 2 else "plain") for index, text in enumerate(parts)]


class Stories:
    """Plays the stories in turn, and then starts over."""

    def __init__(self, app: "MellowApp") -> None:
        self._app = app
        self._core = app.source.live_core
        self._next = 0
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._has_cases = False
        self._wrong_total: str | None = None
        """The id of the third story's trace."""

    async def play_next(self) -> None:
        stories = (self._a_wrong_answer, self._a_new_prompt, self._a_silent_slip)
        number = self._next
        self._next = following = (number + 1) % len(stories)
        self._app.story_steps.display = False
        story = await stories[number]()
        if self._next != following:
            return  # The user has gone on to the next.
        self._app.pane.show_status(f"Story {number + 1} of {len(stories)}. {story.situation}")
        self._app.story_steps.show(story.steps_line)
        self._app.story_steps.display = True

    async def _a_wrong_answer(self) -> _Story:
        release_keys()
        if self._has_cases:
            await self._app.go_to(tabs.INSIGHTS.name)
        sandbox = cast("Sandbox", await self._app.load_pane(tabs.SANDBOX))
        await sandbox.send_message("How many ab-100 are in stock?")
        return _Story(
            "The scripted model says there are none, yet the shop has 42.",
            "`w` says why. `e` edits: type `AB-100` and `Enter`. `r` sends. `f` continues the run.",
        )

    async def _a_new_prompt(self) -> _Story:
        checks = Checks(file=str(self._core.home.settings_file.with_name(REQUIREMENTS_FILE)))
        checks.keep(self._app.source, "tag:v1")
        if not self._has_cases:
            self._app.pane.show_status(f"Asking the shop's agent {len(_CASES)} questions…")
            runs = await asyncio.gather(*(self._ask("shop", question) for question in _CASES))
            for trace_id in runs:
                await label_run(self._core, trace_id, Labels(tags=("v1",)))
            await Judge(self._core, checks.requirements()).trials(runs)
            self._has_cases = True
        evals = cast("Evals", await self._app.go_to(tabs.EVALS.name))
        evals.suggestion = EvalOptions(runs="tag:v1", added_instructions=_NEW_RULE)
        return _Story(
            "Half of these scripted runs miss a SKU in lower case.\n"
            f'Would adding "{_NEW_RULE}" to the prompt fix them?',
            "`E`, `Enter` and `y` try the new prompt on all the runs.",
        )

    async def _a_silent_slip(self) -> _Story:
        if self._wrong_total is None:
            self._app.pane.show_status("Asking the till's agent for a total…")
            self._wrong_total = await self._ask("till", "What does order 7 cost?")
        Checks(text=_RIGHT_TOTAL).keep(self._app.source, self._wrong_total)
        traces = cast("Traces", await self._app.load_pane(tabs.TRACES))
        await traces.open_trace(self._wrong_total)
        await self._app.go_to(tabs.TRACES.name)
        return _Story(
            f"Order 7 costs {_RIGHT_TOTAL}, and the scripted model says otherwise.\n"
            "Every status is fine, so w finds nothing. Which step went wrong?\n"
            "This is the last story. Then record your own agent with `mellow run`.",
            "`X`, `Enter` and `y` rerun it from different steps, to find the one at fault.",
        )

    async def _ask(self, agent: str, message: str) -> str:
        """Runs an agent, and returns the id of its trace once that is in the log."""
        runtime = self._core.runtime
        async with self._turns:
            result = await runtime.run(runtime.agent(agent), message, source="sandbox")
        await self._core.recorder.settled_if_in_flight(result.record_id)
        return result.trace_id

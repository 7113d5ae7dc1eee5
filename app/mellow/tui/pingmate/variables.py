"""The values of PingMate's {{variables}}: the chosen environment, and what the user typed."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from mellow.base.errors import UsageError
from mellow.base.home import write_private
from mellow.base.text import well_formed
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.formats.environments import (
    SHARED,
    environment_named,
    read_environments,
)
from mellow.replay.pingmate.formats.secret_variables import secrets_by_variable
from mellow.replay.pingmate.typed_values import TypedValues
from mellow.replay.pingmate.variables import environment_variable
from mellow.tui.pane import Pane
from mellow.views.lines import paragraph
from mellow_widgets.dialogs import Option, Prompt


class Variables:
    """Remembers the environment between runs, and typed values until the dashboard closes."""

    def __init__(self, pane: Pane) -> None:
        self._pane = pane
        self._masker = pane.source.live_core.capture.caught_up_masker()
        self._file = pane.source.home.data_file("environment")
        self.typed = TypedValues(self._masker, self)
        self.environment: str | None = None
        with suppress(OSError, ValueError):
            self.environment = self._file.read_text(encoding="utf-8") or None

    async def value(self, name: str, question: str, *, is_secret: bool) -> str:
        """Asks for a missing value. This is the `ValueAsker` protocol."""
        shown = environment_variable(name) or f"{{{{{name}}}}}"
        prompt = Prompt(f"{shown} needs a value", paragraph(question, "muted"), is_secret=is_secret)
        return await self._pane.ask.dialog(prompt)

    def for_draft(self, draft: Draft) -> dict[str, str]:
        """The values that the chosen environment gives to the draft's {{variables}}."""
        return environment_named(self._folder(draft), self._environment_for(draft))

    def label(self, draft: Draft) -> str:
        """What the URL bar says of the environment. Empty if there is none to choose."""
        with suppress(UsageError):
            if read_environments(self._folder(draft)).keys() - {SHARED} and draft.references():
                return self._environment_for(draft) or "no environment"
        return ""

    def choose(self, environment: str | None) -> None:
        self.environment = environment
        write_private(self._file, well_formed(environment or "").encode())

    def remember_saved(self, draft: Draft) -> None:
        """Keeps the secrets that saving left out of the file, so that it can be sent at once."""
        with suppress(UsageError):
            secrets = secrets_by_variable(draft, self._masker)
            if secrets:
                self.typed.remember_saved(secrets, draft, self.for_draft(draft))

    async def manage(self, draft: Draft, forget_secrets: Callable[[], None]) -> None:
        """Offers the environments, and each typed value to change."""

        async def use(environment: str | None) -> None:
            self.choose(environment)

        async def forget() -> None:
            self.typed.known.clear()
            forget_secrets()
            self._pane.show_status("The next send asks for them again.")

        known = read_environments(self._folder(draft))
        options: list[Option[Callable[[], Awaitable[None]]]] = [
            Option(partial(use, name), name, ", ".join(values), "use")
            for name, values in known.items()
            if name != SHARED
        ]
        if options:
            options.append(Option(partial(use, None), "No environment", tag="use"))
        for key, value in self.typed.known.items():
            detail = f"a secret for {key.scope}" if key.is_secret else value
            name = environment_variable(key.name) or key.name
            options.append(Option(partial(self.typed.ask, key), name, detail, "change"))
        options.append(Option(forget, "The values and secrets that you typed", tag="forget"))
        chosen = await self._pane.ask.pick("Environments and variables", options)
        await chosen()

    def _environment_for(self, draft: Draft) -> str | None:
        # The chosen environment may belong to the folder of an earlier request.
        if self.environment in read_environments(self._folder(draft)):
            return self.environment
        return None

    def _folder(self, draft: Draft) -> Path:
        """The folder whose environment files apply to the draft."""
        if draft.file:
            return draft.file.parent
        return self._pane.source.home.requests_folder

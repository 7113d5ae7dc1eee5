"""Which model, or which several, PingMate's request goes to."""

from collections.abc import Sequence

from mellow.base.errors import UsageError
from mellow.capture.providers import Provider
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.models import Target, address_at, target_of
from mellow.replay.pingmate.versions import Version
from mellow.tui.model_picker import model_options
from mellow.tui.pane import Pane
from mellow_widgets.checklist import Checklist
from mellow_widgets.dialogs import Option


class Targets:
    """Asks for models. While `several` has any, each send goes to all of them."""

    def __init__(self, pane: Pane) -> None:
        self.providers: Sequence[Provider] = ()
        self.several: Sequence[Target] = ()
        self._last_several: Sequence[Target] = ()
        self._pane = pane

    async def list_providers(self) -> None:
        listings = await self._pane.source.live_core.catalogue.listings()
        self.providers = [listing.provider for listing in listings]

    def of(self, draft: Draft) -> Target | None:
        return target_of(draft, self.providers)

    def label(self, draft: Draft) -> str:
        """What the URL bar says of the model. Empty unless the draft is a model call."""
        current = self.of(draft)
        if current is None:
            return ""
        if self.several:
            return f"{len(self.several)} models"
        return current.name or "model"

    def follow(self, version: Version) -> None:
        """Goes on with a version's models. Of one that was read from disk, its records tell."""
        self.several = version.targets
        records = [answer.record for answer in version.answers if answer.record]
        if len(records) > 1 and not version.targets:
            providers = {provider.name: provider for provider in self.providers}
            self.several = [
                Target(providers.get(record.provider or ""), record.model or "")
                for record in records
            ]

    async def pick_one(self, draft: Draft) -> Target:
        current, options = await self._options(draft)
        by_name = Target(None, "")
        options.append(Option(by_name, "Type a model's name…", "for the same server"))
        chosen = await self._pane.ask.pick("Model", options, current=current)
        if chosen is by_name:
            typed = (await self._pane.ask.text("Model", value=current.model)).strip()
            chosen = Target(None, typed or current.model)
        self.several = ()
        return chosen

    async def pick_several(self, draft: Draft) -> Target:
        """Sets `several`, and returns the first of them, which the draft should name."""
        current, options = await self._options(draft)
        checked = self.several or self._last_several or [current]
        chosen = await self._pane.ask.dialog(Checklist("Send to these models", options, checked))
        if not chosen:
            raise UsageError("No model was checked, so nothing was sent. Space checks one.")
        chosen.sort(key=lambda target: target != current)
        self._last_several = chosen
        self.several = chosen if len(chosen) > 1 else ()
        return chosen[0]

    async def _options(self, draft: Draft) -> tuple[Target, list[Option[Target]]]:
        """The draft's model, and the models of every provider that takes this kind of call."""
        if self.of(draft) is None:
            raise UsageError("This is not a model call, so it has no model to choose.")
        listed = await model_options(self._pane.source.live_core)
        await self.list_providers()
        current = self.of(draft) or Target(None, "")
        providers = {provider for provider in self.providers if address_at(provider, draft)}
        options = [
            Option(Target(*option.value), option.label, tag=option.tag)
            for option in listed
            if option.value.provider in providers
        ]
        if all(option.value != current for option in options):
            options.insert(0, Option(current, current.name, tag="now"))
        return current, options

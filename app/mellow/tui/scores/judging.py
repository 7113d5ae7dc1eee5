"""Has a model judge the choice of tools, once the user has agreed to what it is sent."""

from mellow.analysis.scores.board import Scorer
from mellow.analysis.scores.judge import NOTHING_TO_JUDGE, calls_to_judge, judge_calls
from mellow.base.errors import UsageError
from mellow.base.text import plural
from mellow.core import Core
from mellow.tui.progress import with_progress
from mellow.tui.prompts import Ask
from mellow_widgets.dialogs import Option

_CALLS_AT_A_TIME = 50


async def judge_with_consent(ask: Ask, core: Core, scorer: Scorer) -> str:
    if not (calls := await calls_to_judge(core, scorer, _CALLS_AT_A_TIME)):
        return NOTHING_TO_JUDGE
    judge, where = await ask.pick("Which model is to judge?", await _judges(core))
    await ask.go_ahead(
        f"Send {plural(len(calls), 'call')} to {judge}?",
        f"For each, it is sent the tools on offer and the recorded messages before the call, "
        f"with secrets masked. {where}\nIts verdicts are shown as model-labelled.",
    )
    judging = with_progress(ask, "Judging", lambda tell: judge_calls(core, calls, judge, tell))
    return str(await judging)


async def _judges(core: Core) -> list[Option[tuple[str, str]]]:
    listings = await core.catalogue.listings(max_age=5)
    options = []
    for listing in sorted(listings, key=lambda one: not one.provider.origin.is_local):
        origin = listing.provider.origin
        tag = "local" if origin.is_local else "↗cloud"
        where = f"They go to {origin.authority}" + ("." if origin.is_local else ", and may cost.")
        for model in sorted(listing.models, key=lambda model: "embed" in model):
            name = f"{listing.provider.name}/{model}"
            options.append(Option((name, where), name, tag=tag))
    if not options:
        raise UsageError("No model was found to be the judge. `mellow doctor` says why.")
    return options

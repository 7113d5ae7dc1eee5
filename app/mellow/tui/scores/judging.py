"""Has a model judge the choice of tools, once the user has agreed to what it is sent."""

from mellow.analysis.scores import NOTHING_TO_JUDGE, Scorer, calls_to_judge, judge_calls
from mellow.base.errors import UsageError
from mellow.base.text import plural
from mellow.core import Core
from mellow.tui.pane import Pane
from mellow.tui.progress import with_progress
from mellow_widgets.dialogs import Option

_MAX_CALLS = 50


async def judge_with_consent(pane: Pane, scorer: Scorer) -> str:
    """Asks for a judge and for consent, runs it, and returns the summary to show."""
    ask = pane.ask
    core = pane.source.live_core
    calls = await calls_to_judge(core, scorer, _MAX_CALLS)
    if not calls:
        return NOTHING_TO_JUDGE
    options = await _judge_options(core)
    if not options:
        key = pane.key_of("connect")
        raise UsageError(f"No model was found to be the judge. {key} connects one.")
    judge, where = await ask.pick("Choose a model to judge the calls", options)
    await ask.confirm_or_cancel(
        f"Send {plural(len(calls), 'call')} to {judge}?",
        f"For each, it is sent the tools on offer and the recorded messages before the call, "
        f"with secrets masked. {where}\nIts verdicts are shown as model-labelled.",
    )
    judging = with_progress(
        ask, "Judging", lambda progress: judge_calls(core, calls, judge, progress)
    )
    return str(await judging)


async def _judge_options(core: Core) -> list[Option[tuple[str, str]]]:
    """An option for each model, local ones first. Its value is (name, where the data goes)."""
    listings = await core.catalogue.listings(max_age=5)
    options = []
    for listing in sorted(listings, key=lambda listing: not listing.provider.origin.is_local):
        origin = listing.provider.origin
        if origin.is_local:
            tag = "local"
            where = f"They go to {origin.authority}."
        else:
            tag = "↗cloud"
            where = f"They go to {origin.authority}, and may cost."
        for model in sorted(listing.models, key=lambda model: "embed" in model):
            name = f"{listing.provider.name}/{model}"
            options.append(Option((name, where), name, tag=tag))
    return options

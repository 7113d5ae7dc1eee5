"""`mellow replay`: sends a recorded request again, with optional changes."""

from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.errors import UsageError
from mellow.base.text import well_formed
from mellow.cli.output import JsonFlag
from mellow.cli.records import RecordId
from mellow.cli.sending import InsecureFlag, LocationFlag, RepeatOption, SendFlags, TimeoutOption

if TYPE_CHECKING:
    from mellow.core import Core
    from mellow.replay.pingmate.draft import Draft

SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="PATH=VALUE",
        help="Change a value in the JSON body, such as 'messages[-1].content=Hello'.",
    ),
]
HeaderOption = Annotated[
    list[str] | None,
    typer.Option("--header", "-H", metavar="'NAME: VALUE'", help="Set a header; 'NAME:' drops it."),
]


def replay(
    record_id: RecordId,
    changes: SetOption = None,
    headers: HeaderOption = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Send it here instead.")
    ] = None,
    timeout: TimeoutOption = None,
    location: LocationFlag = None,
    insecure: InsecureFlag = False,
    repeat: RepeatOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Send a record's request again, as a new record."""
    from mellow.replay.pingmate.draft import Draft

    async def load(core: "Core") -> Draft:
        original = await core.log.entry(await core.log.find(record_id))
        return apply_edits(Draft.of(original), changes or [], headers or [], url)

    flags = SendFlags(
        timeout=timeout, location=location, insecure=insecure, repeat=repeat, as_json=as_json
    )
    flags.send(load)


def apply_edits(draft: "Draft", changes: list[str], headers: list[str], url: str | None) -> "Draft":
    """The draft with the --set, --header and --url options applied."""
    from mellow.base.jsonedit import parse_path

    for change in changes:
        path, equals, value = well_formed(change).partition("=")
        if not equals:
            raise UsageError("--set takes PATH=VALUE, such as temperature=0.")
        draft = draft.with_value(parse_path(path), value)
    for line in headers:
        draft = draft.with_header(line)
    if url is not None:
        draft = draft.with_url(url)
    # A replay has no variables, so `{{name}}` in a changed prompt can only be text.
    literals = [text for text, name in draft.references().items() if not name.startswith("$")]
    return draft.keeping_literal(*literals)

"""`mellow replay`."""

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
        return edited(Draft.of(original), changes or [], headers or [], url)

    SendFlags(timeout, location, insecure, repeat, as_json).send(load)


def edited(draft: "Draft", changes: list[str], headers: list[str], url: str | None) -> "Draft":
    from mellow.base.jsonedit import parse_path

    for change in changes:
        path, equals, value = well_formed(change).partition("=")
        if not equals:
            raise UsageError("--set takes PATH=VALUE, such as temperature=0.")
        draft = draft.with_value(parse_path(path), value)
    for line in headers:
        draft = draft.with_header(line)
    draft = draft if url is None else draft.with_url(url)
    # A replay has no variables, so `{{name}}` in a changed prompt can only be text.
    return draft.keeping_literal(*(t for t, name in draft.references().items() if name[0] != "$"))

"""`mellow keys`: creates, lists and revokes the server's access keys."""

from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.errors import UsageError
from mellow.base.units import rfc3339, to_datetime
from mellow.cli.help import Command
from mellow.cli.output import JsonFlag, print_json, print_stderr, print_table, write

if TYPE_CHECKING:
    from mellow.ingest.server.keys import AccessKey, KeyRing

app = typer.Typer(help="Create, list and revoke the server's access keys.", no_args_is_help=True)

KeyName = Annotated[str, typer.Argument(metavar="NAME", help="Says who or what uses the key.")]


def _ring() -> "KeyRing":
    from mellow.base.home import Home
    from mellow.ingest.server.keys import KeyRing

    return KeyRing(Home.find())


@app.command(cls=Command)
def create(
    name: KeyName,
    scope: Annotated[
        list[str],
        typer.Option(
            "--scope",
            metavar="SCOPE",
            help="One or more of models, agents, agent:NAME, read, ingest and admin.",
        ),
    ],
    more_scopes: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="SCOPE")] = None,
    expires: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="After a time such as 12h or 30d, or on a date."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a key and print it.

    It is stored hashed, so it is shown only now.
    """
    scopes: list[str] = []
    for given in (*scope, *(more_scopes or ())):
        scopes += given.split(",")
    expires_us = None if expires is None else _expiry(expires)
    secret = _ring().create(name, scopes, expires_us)
    if as_json:
        print_json({"name": name, "key": secret})
    else:
        write(f"{secret}\n".encode())
    print_stderr(f"Created the key {name}. Keep it now: it cannot be shown again.")


@app.command("list", cls=Command)
def list_keys(as_json: JsonFlag = False) -> None:
    """List the keys, without the keys themselves."""
    keys = _ring().all()
    if as_json:
        print_json(*map(_as_json, keys))
    elif keys:
        print_table([["NAME", "SCOPES", "CREATED", "EXPIRES"], *map(_as_row, keys)])
    else:
        print_stderr("There are no keys. Make one with `mellow keys create NAME --scope models`.")


@app.command(cls=Command)
def revoke(name: KeyName) -> None:
    """End a key at once, also for a server that is running."""
    _ring().revoke(name)
    print_stderr(f"Revoked the key {name}.")


def _expiry(given: str) -> int | None:
    from mellow.ingest.server.keys import read_expiry

    try:
        return read_expiry(given)
    except UsageError as error:
        raise UsageError(f"--expires: {error}") from None


def _as_json(key: "AccessKey") -> dict[str, object]:
    return {
        "name": key.name,
        "scopes": key.scopes,
        "created_at": rfc3339(key.created_us),
        "expires_at": rfc3339(key.expires_us) if key.expires_us else None,
        "expired": key.has_expired,
    }


def _as_row(key: "AccessKey") -> list[str]:
    expires = _format_time(key.expires_us)
    if key.has_expired:
        expires += " (expired)"
    return [key.name, ",".join(key.scopes), _format_time(key.created_us), expires]


def _format_time(moment_us: int | None) -> str:
    if not moment_us:
        return "never"
    return f"{to_datetime(moment_us):%Y-%m-%d %H:%M}"

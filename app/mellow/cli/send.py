"""`mellow send`: sends a request from a curl command or a .http file."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.errors import UsageError
from mellow.cli.output import JsonFlag, print_stderr
from mellow.cli.sending import (
    InsecureFlag,
    LocationFlag,
    RepeatOption,
    SendFlags,
    TimeoutOption,
    confirm,
)

if TYPE_CHECKING:
    from mellow.core import Core
    from mellow.replay.pingmate.draft import Draft


def send(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="A curl command or a .http file, or - for standard input."
        ),
    ],
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="Which request of a .http file that has several."
        ),
    ] = None,
    env: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="An environment of the http-client.env.json beside it."),
    ] = None,
    allow_files: Annotated[
        bool, typer.Option("--allow-files", help="Read a curl command's @files without asking.")
    ] = False,
    timeout: TimeoutOption = None,
    location: LocationFlag = None,
    insecure: InsecureFlag = False,
    repeat: RepeatOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Send a curl command or a .http request, as a new record."""
    from mellow.replay.pingmate.formats.curl_command import is_curl
    from mellow.replay.pingmate.formats.environments import environment_named
    from mellow.replay.pingmate.formats.user_files import decoded

    path = Path("standard input" if file == "-" else file)
    data = _contents(path, is_stdin=file == "-")
    text = decoded(data, str(path))
    environment: dict[str, str] = {}
    if is_curl(text):
        if name or env:
            raise UsageError("--name and --env are for .http files, and this is a curl command.")
        draft = _from_curl(text, allow_files=allow_files)
    else:
        draft = _from_http(path, data, name)
        # Nothing is loaded from the current directory unless the user names it.
        if env or file != "-":
            environment = environment_named(path.parent, env)

    async def load(_: "Core") -> "Draft":
        return draft

    flags = SendFlags(
        timeout=timeout,
        location=location,
        insecure=insecure,
        repeat=repeat,
        as_json=as_json,
        environment=environment,
    )
    flags.send(load)


def _contents(path: Path, *, is_stdin: bool) -> bytes:
    from mellow.capture.bodies import BODY_LIMIT
    from mellow.replay.pingmate.formats.user_files import within_limit

    try:
        opened = nullcontext(sys.stdin.buffer) if is_stdin else path.open("rb")
        with opened as file:
            return within_limit(file.read(BODY_LIMIT + 1), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Correct the path.") from None


def _from_curl(text: str, *, allow_files: bool) -> "Draft":
    from mellow.replay.pingmate.formats.curl_reader import files_named, read_curl
    from mellow.replay.pingmate.formats.user_files import read_bytes

    if not allow_files and (paths := files_named(text)):
        named = ", ".join(str(Path(path).absolute()) for path in paths)
        confirm(f"The command sends {named}. Read and send?", "Allow it with --allow-files.")
    draft, ignored = read_curl(text, lambda path: read_bytes(Path(path)))
    if ignored:
        print_stderr(f"Ignored: {', '.join(ignored)}")
    return draft


def _from_http(path: Path, data: bytes, name: str | None) -> "Draft":
    from mellow.replay.pingmate.formats.http_files import HttpFile

    file = HttpFile(path, data)
    names = list(file.requests)
    if not names:
        raise UsageError(f"{path} holds no request. Write a curl command, or a line like GET URL.")
    if name is None and len(names) > 1:
        raise UsageError(f"{path} holds several requests. Choose with --name: {', '.join(names)}.")
    if not name and len(names) == 1:
        return file.draft(names[0])
    name = name or ""
    # The name may be in any letter case, unless that makes it ambiguous.
    alike = [known for known in names if known.casefold() == name.strip().casefold()]
    if len(alike) == 1:
        return file.draft(alike[0])
    return file.draft(name)

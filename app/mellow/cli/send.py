"""`mellow send`: sends a request from a curl command, a .http file or a Postman collection."""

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
            metavar="FILE",
            help="A curl command, a .http file or a Postman collection, or - for standard input.",
        ),
    ],
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Which request of a file that has several."),
    ] = None,
    env: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="An environment beside it: of http-client.env.json, or Postman's."
        ),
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
    """Send a curl command, or a request from a .http or Postman file."""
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
        draft = _from_file(path, data, name)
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


def _from_file(path: Path, data: bytes, name: str | None) -> "Draft":
    from mellow.replay.pingmate.formats.request_files import Collection, open_requests

    file = open_requests(path, data)
    name = _chosen(path, list(file.requests), name)
    draft = file.draft(name)
    if isinstance(file, Collection) and file.left_out(name):
        print_stderr(f"Left out of this Postman request: {', '.join(file.left_out(name))}.")
    return draft


def _chosen(path: Path, names: list[str], name: str | None) -> str:
    """The request that `--name` means."""
    if not names:
        raise UsageError(f"{path} holds no request. Write a curl command, or a line like GET URL.")
    if name is None and len(names) > 1:
        raise UsageError(f"{path} holds several requests. Choose with --name: {', '.join(names)}.")
    if not name:
        return names[0] if len(names) == 1 else ""
    # The name may be in any letter case and lack its folders, unless that makes it ambiguous.
    wanted = name.strip().casefold()
    alike = [known for known in names if known.casefold() == wanted]
    alike = alike or [known for known in names if known.casefold().endswith(f"/{wanted}")]
    return alike[0] if len(alike) == 1 else name

"""`mellow log` and `mellow show`: list records, and show one."""

import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.errors import MellowError, UsageError
from mellow.base.text import Line, Span, as_text, plural, visible_lines
from mellow.cli.output import (
    JsonFlag,
    exit_if_pipe_closed,
    print_json,
    print_lines,
    print_stderr,
    write,
)
from mellow.cli.running import reading_log, run

if TYPE_CHECKING:
    from mellow.analysis.history import KeptHistory
    from mellow.base.records import Entry, Payload, Record
    from mellow.store.filters import Filter
    from mellow.store.read.reader import LogReader

RecordId = Annotated[
    str, typer.Argument(metavar="ID", help="A record's id, the start of it, its seq, or `last`.")
]
FilterWords = Annotated[
    list[str] | None,
    typer.Argument(metavar="FILTER", help="Such as 'kind:model since:2h \"no units\"'."),
]

_FOLLOW_SECONDS = 0.1
_WIDE = 110
_ROOM_IN_A_PIPE = 500
_MIN_SUMMARY_WIDTH = 10


def filter_text(words: list[str] | None) -> str:
    """Joins a filter's words. Typer passes unknown options on too, so they are refused here."""
    for word in words or ():
        if word.startswith("--"):
            raise UsageError(f"There is no option {word}. See --help.")
    return " ".join(words or ())


def read_filter(words: list[str] | None) -> "Filter":
    from mellow.store.filters import parse_filter

    return parse_filter(filter_text(words))


def log(
    words: FilterWords = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=0, max=2**62, help="How many; 0 is all.")
    ] = 50,
    follow: Annotated[bool, typer.Option("--follow", help="Go on with new records.")] = False,
    count: Annotated[bool, typer.Option("--count", help="Print how many match.")] = False,
    size: Annotated[
        bool, typer.Option("--size", help="Print the log's size, and what takes it.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the newest records, in order of their start."""
    condition = read_filter(words)
    if count and follow:
        raise UsageError("--count and --follow do not go together.")
    if size:
        if words or count or follow:
            raise UsageError("--size measures the whole log. It takes only --json.")
        run(_print_size(as_json))
        return

    async def show_records(reader: "LogReader", records: Sequence["Record"]) -> None:
        if as_json:
            print_json(*(record.as_json() for record in records))
        else:
            from mellow.views.matches import excerpts_of_matches

            print_lines(_rows(records, await excerpts_of_matches(reader, records, condition)))
        exit_if_pipe_closed()

    async def list_records() -> None:
        async with reading_log() as reader:
            if count:
                print_json(await reader.count(condition))
                return
            head = await reader.head_seq()
            shown = 0
            async for page in reader.newest(condition, limit or None, up_to_seq=head):
                await show_records(reader, page)
                shown += len(page)
            if follow:
                async for page in reader.follow(condition, head, _FOLLOW_SECONDS):
                    await show_records(reader, page)
            elif not shown and not as_json:
                if head:
                    print_stderr("No record matches.")
                else:
                    print_stderr("The log is empty. Try `mellow tui`.")

    run(list_records(), until_signalled=follow)


async def _print_size(as_json: bool) -> None:
    from mellow.base.home import Home
    from mellow.base.settings import SettingsFile
    from mellow.store.read.sizes import measure_log
    from mellow.views.lines import BLANK
    from mellow.views.log_size import largest_lines, size_lines

    budget = SettingsFile(Home.find().settings_file).latest.log.max_size
    async with reading_log() as reader:
        measured = measure_log(reader.path)
    if as_json:
        print_json(measured.as_json() | {"max_size": budget})
        return
    print_lines([*size_lines(measured, budget), BLANK, *largest_lines(measured)])
    if not budget:
        print_stderr('To set a budget, put max_size = "2GB" under [log] in config.toml.')


def show(
    record_id: RecordId,
    as_json: JsonFlag = False,
    curl: Annotated[bool, typer.Option("--curl", help="Print the request for curl.")] = False,
    request_body: Annotated[
        bool, typer.Option("--request-body", help="Write the request body's bytes.")
    ] = False,
    response_body: Annotated[
        bool, typer.Option("--response-body", help="Write the response body's bytes.")
    ] = False,
    context: Annotated[
        bool,
        typer.Option("--context", help="Show what fills a model call's context, or a trace's."),
    ] = False,
) -> None:
    """Show one record with its content."""
    if context and (curl or request_body or response_body):
        raise UsageError("--context goes only with --json.")
    if context:
        from mellow.cli.context import show_context

        run(show_context(record_id, as_json))
        return
    if [as_json, curl, request_body, response_body].count(True) > 1:
        raise UsageError("Give only one of --json, --curl, --request-body and --response-body.")

    async def load() -> tuple["Entry", "KeptHistory"]:
        from mellow.analysis.history import kept_history

        async with reading_log() as reader:
            entry = await reader.entry(await reader.find(record_id))
            return entry, await kept_history(reader, entry)

    entry, kept = run(load())
    if curl:
        _write_curl(entry)
    elif request_body:
        _write_body(entry, entry.content.request)
    elif response_body:
        _write_body(entry, entry.content.response)
    else:
        print_entry(entry, kept, as_json=as_json)


def print_entry(entry: "Entry", kept: "KeptHistory", *, as_json: bool) -> None:
    from mellow.formats.record_json import entry_json
    from mellow.views import cells
    from mellow.views.detail import Detail
    from mellow.views.lines import BLANK
    from mellow.views.printing import printed

    if as_json:
        document = entry_json(entry)
        if kept.records or kept.missing:
            document["kept_history"] = kept.as_json()
        print_json(document)
        return
    record = entry.record
    detail = Detail(entry, kept)
    title: Line = [(f"{record.reference} {record.kind}  ", "strong"), *cells.verdict(record)]
    print_lines([title, *printed(detail.facts_tree()), BLANK])
    if detail.conversation and detail.reply and detail.reply.message.parts:
        if detail.conversation.tools:
            print_lines([[("Tools", "strong")], *printed(detail.tools_tree(), "  "), BLANK])
        print_lines(printed(detail.conversation_tree()))
        if record.error:
            print_lines([BLANK, [(record.error, "bad")]])
        return
    if entry.content.request and record.method:
        print_lines([*detail.headers(), BLANK])
    if entry.content.request and entry.content.request.body:
        request = printed(detail.request_tree())
        print_lines([[("Request", "strong")], *request, BLANK, [("Response", "strong")]])
    print_lines(detail.result())


def _write_curl(entry: "Entry") -> None:
    from mellow.base.home import Home
    from mellow.capture.masking import Masker
    from mellow.replay.pingmate.draft import Draft
    from mellow.replay.pingmate.formats.copying import as_curl

    write(as_curl(Draft.of(entry), Masker.for_home(Home.find())).encode())


def _write_body(entry: "Entry", payload: "Payload | None") -> None:
    from mellow.capture.masking import TOKEN
    from mellow.views.detail import WITHHELD_NOTE

    if payload is None and entry.record.withheld:
        raise MellowError(WITHHELD_NOTE)
    if payload is None:
        raise MellowError("The record has no such body.")
    # A pipe gets the exact bytes. A terminal would act on control characters in them.
    if sys.stdout.isatty():
        write(visible_lines(as_text(payload.body)).encode())
    else:
        write(payload.body)
    masks = TOKEN.findall(as_text(payload.body))
    if masks:
        print_stderr(
            f"This body holds {plural(len(masks), 'mask')} in place of secrets, such as {masks[0]}."
        )
    if payload.gap:
        print_stderr(f"This body is not whole: {payload.gap}.")


def _rows(records: Sequence["Record"], matches: Mapping[str, Line]) -> Iterator[Line]:
    """One line for each record: whole for a pipe, and cut to the width of a terminal."""
    from mellow.base.units import to_datetime
    from mellow.views import cells
    from mellow.views.lines import cut
    from mellow.views.matches import with_match

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    is_narrow = width is not None and width < _WIDE
    for record in records:
        seq: Span = (str(record.seq), "muted")
        # Each cell, with its format specification.
        columns: list[tuple[Span, str]]
        if is_narrow:
            columns = [(seq, ">4"), (cells.clock(record), "<8"), (cells.kind(record), "<5.5")]
        else:
            started: Span = (f"{to_datetime(record.started_us):%m-%d %H:%M:%S}", "muted")
            columns = [
                (seq, ">6"),
                (started, ""),
                (cells.kind(record), "<10"),
                (cells.source(record), "<10"),
            ]
        columns += [(cells.status(record), "<9"), (cells.duration(record), ">7")]
        row = [(f"{text:{layout}}  ", tone) for (text, tone), layout in columns]
        room = _ROOM_IN_A_PIPE
        if width:
            room = max(width - sum(len(text) for text, _ in row), _MIN_SUMMARY_WIDTH)
        words: Line = [cells.summary(record)]
        if record.question and record.ruling != "request edited":
            words = cells.sharing(words, " ← ", [(record.question, "muted")], room)
        yield [*row, *cut(with_match(words, matches.get(record.id, ()), room), room)]

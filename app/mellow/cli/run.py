"""`mellow run`: records a program's traffic, or answers it from a recording."""

import signal
from typing import Annotated

import typer

from mellow.base.errors import UsageError
from mellow.cli.output import print_lines_stderr, print_stderr

IgnoreOption = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore",
        metavar="RULE",
        help="Do not compare this with the recording: header:NAME, body:PATH, query:NAME, "
        "host:NAME, dates or ids. It repeats.",
    ),
]


def run(
    command: Annotated[
        list[str], typer.Argument(metavar="CMD", help="The program's command line, after `--`.")
    ],
    replay: Annotated[
        str | None,
        typer.Option(
            metavar="TRACE|FILE",
            help="Answer from this trace or export. No request goes out, and one that differs "
            "fails the run.",
        ),
    ] = None,
    live_from: Annotated[
        str | None,
        typer.Option("--from", metavar="ID", help="With --replay: go live at this step."),
    ] = None,
    live: Annotated[
        str | None,
        typer.Option(
            metavar="FILTER",
            help="With --replay: let the requests that match go out, such as kind:model.",
        ),
    ] = None,
    ignore: IgnoreOption = None,
    tags: Annotated[
        list[str] | None, typer.Option("--tag", metavar="TAG", help="Tag the run. It repeats.")
    ] = None,
    case: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The task that it tries. Default: its first question."),
    ] = None,
) -> None:
    """Run a program, and record its traffic as one trace.

    Exits with the program's status. For example: `mellow run -- python agent.py`
    """
    from mellow.base.home import Home
    from mellow.base.labels import Labels
    from mellow.ingest.run.launch import run_program
    from mellow.ingest.run.program import is_in_foreground

    labels = Labels.typed(tags, case)
    home = Home.find()
    recording = None
    rules = None
    if replay is not None:
        import asyncio

        from mellow.ingest.run.offline.loading import load_recording

        if live is not None:
            from mellow.ingest.run.offline.playback import LiveRules
            from mellow.replay.breakpoints.matching import request_filter

            if not live.strip():
                raise UsageError("--live needs a filter, such as kind:model.")
            rules = LiveRules(chosen=request_filter(live))
        recording = asyncio.run(load_recording(home, replay, live_from, ignore or ()))
    elif live_from is not None:
        raise UsageError("--from needs a recording: mellow run --replay TRACE --from ID -- CMD.")
    elif live is not None or ignore:
        option = "--ignore" if ignore else "--live"
        raise UsageError(
            f"{option} needs a recording: mellow run --replay TRACE {option} … -- CMD."
        )
    report = run_program(home, command, recording, labels, rules)

    from mellow.views.run_report import closing_line

    if report.playback:
        from mellow.views.run_report import replay_lines

        print_lines_stderr(replay_lines(report.playback))
    for problem in report.problems:
        print_stderr(f"mellow: {problem}")
    print_lines_stderr([closing_line(report)])
    if report.status == -signal.SIGINT and is_in_foreground():
        # A shell leaves its loop or script only if Ctrl-C was what ended the command.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    if report.status < 0:  # The program was killed by a signal.
        raise typer.Exit(128 - report.status)
    if report.status == 0 and report.playback and report.playback.failure:
        raise typer.Exit(1)
    raise typer.Exit(report.status)

"""Rules for a channel that delivered nothing, and for a workspace that shows no agents."""

from collections.abc import Iterator

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.finding import (
    Finding,
    display_name,
    distinct,
    grouped,
    how_often,
    lines,
    quote,
)
from mellow.base.records import Record
from mellow.base.text import one_line

_WORKSPACE_ADVICE = {
    401: "Give it a key that was made on that server, with `mellow keys create`.",
    403: "The key lacks a scope. Make one there with `mellow keys create NAME --scope agents`.",
}


def undelivered(case: Case) -> Iterator[Finding]:
    failed = (record for record in case.unexplained("channel") if record.outcome == "failed")
    for records in grouped(failed, lambda record: (record.host, record.status)):
        record = records[0]
        parent = case.parent(record)
        if parent and parent.kind == "channel":
            delivery = parent
            title = f"The answer was sent to {_name(delivery)}, which did not acknowledge it"
        else:
            delivery = record
            title = f"The answer was never sent to {_name(delivery)}"
        yield Finding(
            "not-delivered",
            title,
            lines(
                quote(record.error),
                "A run counts as complete whether or not its answer arrives.",
                how_often(len(records)),
            ),
            "Check the channel's URL and format in the agent's file. "
            f"`mellow show {delivery.seq}` prints the message.",
            records,
            80,
        )


def empty_workspaces(case: Case) -> Iterator[Finding]:
    for record in case.unexplained("workspace"):
        if record.outcome == "failed" and record.parent_id is None and not record.method:
            requests = case.children(record.id)
            last = requests[-1] if requests else record
            name = _name(record)
            yield Finding(
                "no-agents",
                f"The workspace {name} shows no agents",
                lines(quote(record.error), _how_far_it_got(requests[0], last) if requests else ""),
                f"{_WORKSPACE_ADVICE.get(last.status or 0, '')} `mellow doctor` checks each "
                "workspace's identity, catalogue and permissions.".lstrip(),
                distinct(last, record),
                90,
            )


def _name(record: Record) -> str:
    """The name of a step's channel or workspace."""
    if record.label:
        return one_line(record.label, 40)
    return display_name(record)


def _how_far_it_got(identity: Record, last: Record) -> str:
    """A sentence on how far the listing got, given its first and last requests."""
    if last is identity:
        return "Signing in did not work."
    catalogue = "could not be read"
    if last.outcome == "ok":
        catalogue = "has nothing to offer"
    return f"Signing in worked, but the catalogue {catalogue}."

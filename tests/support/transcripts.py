"""Short scripted transcripts, imported as a user's would be."""

import json

from mellow.formats.importing import import_file
from mellow.store.filters import EVERYTHING
from mellow.store.read.labels import runs_matching


class User(str):
    """A further message of the user's."""


def transcript(*steps, asked="Refund order 7.", tools=("find_order", "refund"), **labels):
    """A step is an answer, a `User`, or a call: its tool, its arguments and perhaps its result."""
    messages = [{"role": "user", "content": asked}]
    for number, step in enumerate(steps):
        if isinstance(step, str):
            role = "user" if isinstance(step, User) else "assistant"
            messages.append({"role": role, "content": str(step)})
            continue
        name, arguments, *results = step
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"c{number}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        for result in results:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    offered = [{"type": "function", "function": {"name": name}} for name in tools]
    return {"messages": messages, "tools": offered, **labels}


async def import_runs(core, folder, *transcripts):
    """Imports them, and returns their traces' ids in the same order."""
    known = await runs_matching(core.log, EVERYTHING)
    path = folder / f"runs-{len(known)}.jsonl"
    # A transcript that the log already holds would be left out.
    model = {"model": f"scripted-{len(known)}"}
    path.write_text("\n".join(json.dumps(one | model) for one in transcripts))
    await import_file(core, path)
    return [one for one in await runs_matching(core.log, EVERYTHING) if one not in known]


FIND = ("find_order", {"id": 7}, '{"id": 7, "paid": 25, "state": "lost"}')
REFUND = ("refund", {"order": 7, "amount": 25, "reason": "It was lost"}, '{"refunded": true}')
TOO_MUCH = ("refund", REFUND[1] | {"amount": 250}, REFUND[2])

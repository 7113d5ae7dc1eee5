"""Agents of the shapes that real programs have, for the linker's tests."""

from mellow.capture.linking import with_sub_agents_placed
from tests.support.chats import Anthropic, Chat, Gemini, Responses, use
from tests.support.traffic import JSON

FIRST = "Count the boxes on the first shelf."
SECOND = "Count the crates in the cold room."
SESSION = "7d1c2a90-5b1e-4c57-9a0e-3f6b8e2d4c11"


def agent(question, instructions="You run the shop.", dialect=Chat, tools=("get_stock",)):
    chat = dialect(question)
    if dialect is Anthropic:
        chat.options["system"] = [{"type": "text", "text": instructions}]
    elif dialect is Gemini:
        chat.options["systemInstruction"] = {"parts": [{"text": instructions}]}
    elif issubclass(dialect, Responses):
        chat.options["instructions"] = instructions
    else:
        chat.history.insert(0, {"role": "system", "content": instructions})
    if tools:
        chat.options["tools"] = [{"type": "function", "name": name} for name in tools]
    return chat


def claude_code(agent_id=None, session=SESSION):
    """The headers of one of Claude Code's agents."""
    headers = [*JSON, ("user-agent", "claude-cli/2.1.0"), ("x-claude-code-session-id", session)]
    if agent_id:
        headers.append(("x-claude-code-agent-id", agent_id))
    return {"headers": headers}


def uses(traffic, chat, result="4", call=None, **changes):
    """The model calls a tool, and its result joins the history."""
    call = call or use(sku="ab-100")
    record = traffic.call(chat, "", call, **changes)
    chat.result(call, result)
    return record


def roles(traffic):
    return [record.role for record, _ in traffic.entries if record.kind == "model"]


def sub_agents(traffic):
    """For each tool call that has model calls below it: its label, their agent, and their count."""
    records = with_sub_agents_placed([record for record, _ in traffic.entries])
    found = []
    for tool in records:
        calls = [one for one in records if one.kind == "model" and one.parent_id == tool.id]
        if calls:
            [name] = {call.agent for call in calls}
            assert {call.trace_id for call in calls} == {tool.trace_id}
            found.append((tool.title, name, len(calls)))
    return found

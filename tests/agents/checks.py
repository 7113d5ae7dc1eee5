"""Holds what `mellow trace --json` prints to what the scripted model knows to have happened."""

from tests.agents.programs import FIRST, SECOND

_NAMED_BY = {FIRST: "first", SECOND: "second"}


def steps(nodes, kind):
    """The steps of a kind among these nodes and below them."""
    found = []
    for node in nodes:
        if node["kind"] == kind:
            found.append(node)
        found += steps(node["children"], kind)
    return found


def assert_counts(trace, model):
    calls = steps(trace["tree"], "model")
    assert (len(calls), trace["tokens"]) == (model.calls, model.tokens)


def assert_no_false_finding(why, program):
    """The one tool that fails is a note if more work follows, and otherwise the only finding."""
    titles = [finding["title"] for finding in why["findings"]]
    if program.sub_agents:
        assert titles == []
        assert any("failed" in note for note in why["notes"]), why["notes"]
    else:
        [finding] = why["findings"]
        assert "ZZ-999" in str(finding)
    assert not any("content capture" in note for note in why["notes"])


def assert_tree(trace, program, model):
    tools = steps(trace["tree"], "tool")
    failed = [tool["tool"] for tool in tools if tool["outcome"] == "failed"]
    assert failed == [program.fails]
    assert program.works in [tool["tool"] for tool in tools if tool["outcome"] == "ok"]

    starters = [tool for tool in tools if steps(tool["children"], "model")]
    assert len(starters) == len(program.sub_agents), "sub-agents are not below their tool calls"
    for task, (tool_name, agent) in program.sub_agents.items():
        [starter] = [tool for tool in starters if _NAMED_BY[task] in tool["label"].lower()]
        calls = steps(starter["children"], "model")
        expected = [(a.input_tokens, a.output_tokens) for a in model.answers if a.task == task]
        assert starter["tool"] == tool_name
        assert [(call["input_tokens"], call["output_tokens"]) for call in calls] == expected
        [name] = {call["agent"] for call in calls}
        assert name
        assert agent in (name, None)

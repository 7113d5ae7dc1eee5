"""Whether a tool failed, judged by its result."""

import json
import lzma

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mellow.capture.linking import failure_in
from mellow.dialects.conversation import ToolCall
from tests.capture.linking.agents import agent, uses
from tests.support.chats import Anthropic, use
from tests.support.paths import SHARED

TRACEBACK = "Traceback (most recent call last):\n  File \"a.py\", line 1\n    f()\nKeyError: 'sku'"


def tool(name):
    return ToolCall(None, name, "{}")


def shell(command):
    return ToolCall(None, "bash", json.dumps({"command": command}))


def codex(code, output):
    return (
        f"Chunk ID: 1f\nWall time: 0.1 seconds\nProcess exited with code {code}\nOutput:\n{output}"
    )


def gemini(code, output):
    lines = [f"Output: {output}", f"Exit Code: {code}", "Process Group PGID: 7"]
    return "\n".join(["<untrusted_context>", *lines, "</untrusted_context>"])


@pytest.mark.parametrize(
    ("call", "result", "error"),
    [
        (shell("make"), codex(2, "No rule."), "Exit code 2: No rule."),
        (shell("cat a"), codex(1, ""), "Exit code 1"),
        (shell("cat a"), "Exit code 1\ncat: a: gone", "Exit code 1: cat: a: gone"),
        (shell("python a.py"), gemini(1, TRACEBACK), "Exit code 1: KeyError: 'sku'"),
        (shell("python a.py"), TRACEBACK, "KeyError: 'sku'"),
        (shell("mak"), "bash: mak: command not found", "bash: mak: command not found"),
        (shell("pytest"), "F.\n1 failed, 1 passed in 0.1s", "F. 1 failed, 1 passed in 0.1s"),
        (tool("run"), '{"stdout":"","exit_code":3}', 'Exit code 3: {"stdout":"","exit_code":3}'),
        (tool("Edit"), "<tool_use_error>No match.</tool_use_error>", "No match."),
        (tool("book"), "Error: no seats", "Error: no seats"),
        (tool("book"), '{"error": "No seats"}', '{"error": "No seats"}'),
        (tool("book"), '{"success": false}', '{"success": false}'),
        (tool("read_file"), "Error: a.txt not found", "Error: a.txt not found"),
    ],
)
def test_a_failure_is_read_from_the_result(call, result, error):
    assert failure_in(result, call) == error


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (shell("python a.py"), codex(0, TRACEBACK)),
        (shell("grep zebra a"), codex(1, "")),
        (shell("cd src && diff a b"), gemini(1, "< a")),
        (shell("cat app.log"), TRACEBACK),
        (shell("cat ci.log"), "Exit code 1"),
        (tool("read_file"), "Error: disk full"),
        (tool("get_logs"), TRACEBACK),
        (tool("get_job"), '{"id": 7, "name": "build", "error": "Out of memory"}'),
        (tool("book"), '{"error": null, "seat": 4}'),
        (tool("lint"), "Errors found: 0"),
        (tool("search"), "Error handling in Python, a guide"),
    ],
)
def test_a_result_that_only_quotes_an_error_is_no_failure(call, result):
    assert failure_in(result, call) is None


@settings(max_examples=100)
@given(st.lists(st.sampled_from([*codex(1, TRACEBACK).split("\n"), "Exit code ", "9" * 5000, "{"])))
def test_any_result_gives_one_line_or_none(parts):
    for joint in ("", "\n"):
        assert "\n" not in (failure_in(joint.join(parts), shell("make")) or "")


def test_a_call_that_the_client_repaired_keeps_its_name_and_fails(anywhere):
    chat = agent("Take stock.", dialect=Anthropic)
    uses(anywhere, chat, "The arguments provided to the tool are invalid: no tool", use("stok"))
    chat.history[1]["content"][0] |= {"name": "invalid", "input": {"tool": "stok"}}
    anywhere.call(chat, "Sorry.")
    assert [(one.tool, one.outcome) for one in anywhere.tools] == [("stok", "failed")]


def test_in_published_runs_just_the_benchmarks_errors_are_failures():
    path = SHARED / "runs" / "airline.jsonl.xz"
    if not path.exists():
        pytest.skip("The published runs are not here.")
    with lzma.open(path) as lines:
        messages = [message for line in lines for message in json.loads(line)["messages"]]
    results = [(one["name"], one["content"]) for one in messages if one["role"] == "tool"]
    failed = [text for name, text in results if failure_in(text, tool(name))]
    assert failed == [text for _, text in results if text.startswith("Error: ")] != []

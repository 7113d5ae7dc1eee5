"""docs/limits.md states each limit, and the code must hold the same number."""

import re
from pathlib import Path
from pkgutil import resolve_name

PAGE = Path(__file__).parents[1] / "docs" / "limits.md"
SIZES = {"KB": 2**10, "MB": 2**20}
CONSTANTS = {
    "A body, once decompressed": "capture.bodies:BODY_LIMIT",
    "Encodings on one body": "capture.bodies:_MOST_ENCODINGS",
    "A header or a request line": "server.heads:LONGEST_HEADER",
    "Headers in one message": "server.heads:MOST_HEADERS",
    "Nesting of JSON": "jsontext:_DEEPEST",
    "Connecting to a server": "server.upstream.pool:CONNECT_SECONDS",
    "A body held at a breakpoint": "breakpoints.held:LARGEST_BODY",
    "A line through the MCP proxy": "mcp_proxy.lines:LINE_LIMIT",
    "MCP messages waiting for the log": "background:BACKLOG_BYTES",
    "An OTLP batch, sent or decompressed": "server.intake:LARGEST_BATCH",
    "A request to the run API": "server.api.call:LONGEST_BODY",
    "Settings, or an agent's file": "tomlfile:_LARGEST",
    "A dotted key in one of those": "tomlfile:_DEEPEST_KEY",
    "A curl or `.http` file, or a file that it sends": "pingmate.formats.user_files:BODY_LIMIT",
    "A variable, once expanded": "pingmate.variables:_LONGEST_VALUE",
    "Variables within variables": "pingmate.variables:_DEEPEST",
    "A HAR or OTLP file": "evidence.har_import:LARGEST_FILE",
    "One line of an export, which may have any number": "evidence.exportfile:_LONGEST_LINE",
    "A filter's length": "filters.parser:LONGEST_FILTER",
    "Its words and values": "filters.parser:_MOST_VALUES",
    "Its brackets and negations": "filters.parser:_DEEPEST",
    "A regular expression, on one record": "store.functions:REGEX_SECONDS",
    "Its `{counts}`, multiplied": "filters.values:_MOST_REPEATS",
    "The part of a plain body that words find": "prose:_SEARCHED_BYTES",
    "Redirects": "pingmate.redirects:MOST_REDIRECTS",
    "Repeats of one request": "pingmate.sampling:MOST_REPEATS",
    "A prompt on standard input": "cli.ask:LONGEST_PROMPT",
    "A thread's id": "runtime.memory.memory:LONGEST_THREAD_ID",
    "A note": "runtime.memory.notes:LONGEST_NOTE",
    "A requirement's pattern": "runtime.checks:MATCH_SECONDS",
    "A requirement's function": "runtime.checks:FUNCTION_SECONDS",
    "A pattern in a tool's schema": "runtime.tools.arguments:_PATTERN_SECONDS",
    "A tool's result": "runtime.tools.results:LONGEST_RESULT",
    "A file that a tool uploads": "runtime.tools.uploads:LARGEST_UPLOAD",
    "Pauses in one answer": "runtime.generation:MOST_PAUSES",
    "Tools in a request to OpenAI, Azure or Groq": "dialects.adjustments:MOST_CHAT_TOOLS",
    "Tools from one entry": "runtime.tools.choosing:MOST_TOOLS",
    "Pages of an MCP server's tools": "runtime.tools.mcp.connection:_MOST_PAGES",
    "An OpenAPI document": "runtime.tools.openapi.document:LARGEST_DOCUMENT",
    "Its nesting, in YAML": "runtime.tools.openapi.yaml_text:_DEEPEST",
    "The values that its aliases repeat": "runtime.tools.openapi.yaml_text:_MOST_REPEATED",
    "The schemas in its tools": "runtime.tools.openapi.schemas:MOST_SCHEMAS",
}


def stated_limits():
    page = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", PAGE.read_text())
    rows = re.findall(r"(?m)^\| (.+?) \| ([\d,.]+) ?(\w*) \|", page)
    return {what: float(count.replace(",", "")) * SIZES.get(unit, 1) for what, count, unit in rows}


def test_each_stated_limit_is_the_one_in_the_code():
    in_code = {what: resolve_name(f"mellow.{name}") for what, name in CONSTANTS.items()}
    assert stated_limits() == in_code


def test_no_row_of_the_table_goes_unchecked():
    rows = re.findall(r"(?m)^\| (?!What|\*\*)", PAGE.read_text())
    assert len(rows) == len(stated_limits())

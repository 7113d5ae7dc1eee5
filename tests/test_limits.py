"""docs/reference/limits.md states each limit, and the code must hold the same number."""

import re
from pkgutil import resolve_name

from tests.support.paths import ROOT

PAGE = ROOT / "docs" / "reference" / "limits.md"
SIZES = {"KB": 2**10, "MB": 2**20}
CONSTANTS = {
    "A body, once decompressed": "mellow.capture.bodies:BODY_LIMIT",
    "The text kept of one WebSocket": "mellow.ingest.server.transcript:TRANSCRIPT_LIMIT",
    "A message of the Responses API on a WebSocket": (
        "mellow.capture.http.websocket:_LONGEST_MESSAGE"
    ),
    "Encodings on one body": "mellow.capture.bodies:_MOST_ENCODINGS",
    "A request's line, or one of its headers": "mellow.ingest.server.requests:LONGEST_HEADER",
    "Headers in one request": "mellow.ingest.server.requests:MOST_HEADERS",
    "All the headers of a response": "mellow.capture.http.response_parser:LONGEST_HEAD",
    "Nesting of JSON": "mellow.base.jsontext:_MAX_DEPTH",
    "Connecting to a server": "mellow.capture.http.policy:CONNECT_SECONDS",
    "A body held at a breakpoint": "mellow.replay.breakpoints.messages:LARGEST_BODY",
    "A line through the MCP proxy": "mellow.ingest.mcp_proxy.relay:LINE_LIMIT",
    "MCP messages waiting for the log": "mellow.ingest.background:BACKLOG_BYTES",
    "An OTLP batch, sent or decompressed": "mellow.ingest.server.otlp_intake:LARGEST_BATCH",
    "A request to the run API": "mellow.ingest.server.api.route:LONGEST_BODY",
    "Settings, or an agent's file": "mellow.base.tomlfile:_MAX_BYTES",
    "A dotted key in one of those": "mellow.base.tomlfile:_MAX_KEY_PARTS",
    "A curl or `.http` file, or a file that it sends": (
        "mellow.replay.pingmate.formats.user_files:BODY_LIMIT"
    ),
    "A variable, once expanded": "mellow.replay.pingmate.variables:_LONGEST_VALUE",
    "Variables within variables": "mellow.replay.pingmate.variables:_MAX_DEPTH",
    "One entry of a HAR, document of OTLP or saved conversation. A file may have any number": (
        "mellow.formats.json_stream:LARGEST_VALUE"
    ),
    "One line of an export, which may have any number": "mellow.formats.jsonl_reader:_LONGEST_LINE",
    "One request that an export's pieces make": "mellow.formats.pieces:LARGEST_BODY",
    "A filter's length": "mellow.store.filters.parser:LONGEST_FILTER",
    "Its words and values": "mellow.store.filters.parser:_MAX_VALUES",
    "Its brackets and negations": "mellow.store.filters.parser:_MAX_DEPTH",
    "A regular expression, on one record": "mellow.store.read.filter_sql:REGEX_SECONDS",
    "Its `{counts}`, multiplied": "mellow.store.filters.parser:_MAX_REPEATS",
    "The part of a plain body that words find": "mellow.dialects.search_text:_SEARCHED_BYTES",
    "Redirects": "mellow.replay.pingmate.replay:MOST_REDIRECTS",
    "Repeats of one request": "mellow.replay.pingmate.repeats:MOST_REPEATS",
    "Versions of one request": "mellow.replay.pingmate.versions:MOST_VERSIONS",
    "A prompt on standard input": "mellow.cli.ask:LONGEST_PROMPT",
    "A thread's id": "mellow.runtime.memory.memory:LONGEST_THREAD_ID",
    "A note": "mellow.runtime.memory.notes:LONGEST_NOTE",
    "A requirement's pattern": "mellow.runtime.validation:MATCH_SECONDS",
    "A requirement's function": "mellow.runtime.validation:FUNCTION_SECONDS",
    "A pattern in a tool's schema": "mellow.runtime.tools.arguments:_PATTERN_SECONDS",
    "A tool's result": "mellow.runtime.tools.results:LONGEST_RESULT",
    "A file that a tool uploads": "mellow.runtime.tools.encoding:LARGEST_UPLOAD",
    "Pauses in one answer": "mellow.runtime.generation:MAX_PAUSES",
    "Tools in a request to OpenAI, Azure or Groq": "mellow.dialects.adjustments:MAX_CHAT_TOOLS",
    "Tools from one entry": "mellow.runtime.tools.selection:MAX_TOOLS",
    "Pages of an MCP server's tools": "mellow.runtime.tools.mcp.connection:_MAX_PAGES",
    "An OpenAPI document": "mellow.runtime.tools.openapi.document:LARGEST_DOCUMENT",
    "Its nesting, in YAML": "mellow.runtime.tools.openapi.yaml_text:_MAX_DEPTH",
    "The values that its aliases repeat": "mellow.runtime.tools.openapi.yaml_text:_MAX_REPEATED",
    "The schemas in its tools": "mellow.runtime.tools.openapi.signature:MAX_SCHEMAS",
}


def stated_limits():
    page = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", PAGE.read_text())
    rows = re.findall(r"(?m)^\| (.+?) \| ([\d,.]+) ?(\w*) \|", page)
    return {what: float(count.replace(",", "")) * SIZES.get(unit, 1) for what, count, unit in rows}


def test_each_stated_limit_is_the_one_in_the_code():
    in_code = {what: resolve_name(name) for what, name in CONSTANTS.items()}
    assert stated_limits() == in_code


def test_no_row_of_the_table_goes_unchecked():
    # The limit of open files is the system's.
    rows = re.findall(r"(?m)^\| (?!What|Open files|\*\*)", PAGE.read_text())
    assert len(rows) == len(stated_limits())

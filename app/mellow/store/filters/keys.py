"""Every filter key. The parser, the SQL, completion and help all read this one table."""

from dataclasses import dataclass
from typing import Literal, get_args

from mellow.base.records import Inferred, Kind, Locality, Outcome, Role, Source

KeyType = Literal[
    "choice", "name", "names", "host", "text", "id", "number", "status", "duration", "time",
    "header", "body",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class Key:
    """A name that a filter can test, such as `model`. `column` is the SQL that gives its value."""

    name: str
    type: KeyType
    column: str
    help: str
    choices: tuple[str, ...] = ()
    """The only values of a `choice`; examples for any other type."""
    aliases: tuple[str, ...] = ()
    is_of_run: bool = False
    """It tests a label of the record's run, so it matches all of that run's records."""


def _column_key(name: str, key_type: KeyType, help: str, *choices: str) -> Key:
    """Returns a key that has the name of its column."""
    return Key(name, key_type, name, help, choices)


TOKENS = "coalesce(input_tokens + output_tokens, input_tokens, output_tokens)"
_TIME_EXAMPLES = ("15m", "1h", "today", "yesterday", "7d")

KEYS = (
    _column_key("kind", "choice", "What sort of activity", *get_args(Kind)),
    _column_key("source", "choice", "What caused it", *get_args(Source)),
    _column_key("outcome", "choice", "How it ended", *get_args(Outcome), "running"),
    _column_key("locality", "choice", "Whether it left this machine", *get_args(Locality)),
    _column_key("status", "status", "HTTP status, or its class", "200", "4xx", "5xx", "429"),
    Key("since", "time", "started_us", "Started then or later", _TIME_EXAMPLES),
    Key("until", "time", "started_us", "Started then or earlier", _TIME_EXAMPLES),
    _column_key("model", "name", "Model name"),
    _column_key("provider", "name", "Provider name"),
    _column_key("tool", "names", "A tool that ran, or that a model asked for"),
    _column_key("agent", "name", "Agent name"),
    Key("tag", "names", "tags", "A tag of the record's run", is_of_run=True),
    Key("case", "name", "case_name", "The case of the record's run", is_of_run=True),
    Key("passed", "choice", "passed", "The verdict on its run", ("true", "false"), is_of_run=True),
    _column_key("host", "host", "Destination, with or without its port"),
    _column_key("method", "name", "HTTP method", "GET", "POST", "PUT", "PATCH", "DELETE"),
    _column_key("url", "text", "Part of the URL"),
    _column_key("summary", "text", "Part of the summary"),
    _column_key("label", "text", "Part of what a step's summary says it is about"),
    _column_key("gist", "text", "Part of the result that a step's summary quotes"),
    _column_key("question", "text", "Part of the start of a model call's newest message"),
    _column_key("labels", "text", "Part of the labels that this record itself sets, as JSON"),
    _column_key("error", "text", "Part of the error"),
    Key("header", "header", "", "A request or response header: NAME or NAME=VALUE"),
    Key("body", "body", "", "Part of either body, resent history included"),
    Key("duration", "duration", "duration_us", "Time taken", ("2s",), ("duration_ms", "took")),
    Key(
        "first_token",
        "duration",
        "first_token_us",
        "Wait for the first token",
        ("1s",),
        ("first_token_ms",),
    ),
    Key("tokens", "number", TOKENS, "Input and output tokens"),
    _column_key("input_tokens", "number", "Input tokens, cached ones included"),
    _column_key("output_tokens", "number", "Output tokens, reasoning included"),
    _column_key("cached_tokens", "number", "Input tokens read from a cache"),
    _column_key("cache_write_tokens", "number", "Input tokens written to a cache"),
    _column_key("reasoning_tokens", "number", "Output tokens spent on reasoning"),
    _column_key("cost", "number", "In US dollars", "0.01"),
    _column_key("cost_is_lower_bound", "choice", "Part of the call has no price", "true", "false"),
    _column_key("finish_reason", "name", "Why the model stopped", "stop", "length", "tool_calls"),
    Key("trace", "id", "trace_id", "Trace id, or its start", aliases=("trace_id",)),
    Key("parent", "id", "parent_id", "Id of the step above", aliases=("parent_id",)),
    _column_key("inferred", "choice", "What was worked out from the traffic", *get_args(Inferred)),
    _column_key("observed_parent_id", "id", "Id of the parent that an inferred one stands for"),
    _column_key(
        "ruling", "name", "What was done at a breakpoint", "*edited", "*answered", "*failed"
    ),
    _column_key("role", "choice", "What sets a step apart from its kind", *get_args(Role)),
    _column_key("arguments_hash", "name", "Keyed hash of a tool call's arguments"),
    _column_key("conversation_id", "id", "Id of the first model call of its conversation"),
    _column_key("duplicate_of", "id", "Id of the record that counts for the same model call"),
    _column_key("replay_of", "id", "Id of the original"),
    _column_key("id", "id", "Record id, or its start"),
    _column_key("seq", "number", "Place in the chain"),
    Key("started_at", "time", "started_us", "When it started"),
    Key("recorded_at", "time", "recorded_us", "When it entered the log"),
    Key("withheld", "choice", "withheld", "Its content was withheld", ("true", "false")),
)

KEYS_BY_NAME = {name: key for key in KEYS for name in (key.name, *key.aliases)}

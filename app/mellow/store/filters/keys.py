"""Every filter key. The parser, the SQL, completion and help all read this one table."""

from dataclasses import dataclass
from typing import Literal, get_args

from mellow.base.records import Inferred, Kind, Locality, Outcome, Source

KeyType = Literal[
    "choice", "name", "names", "host", "text", "id", "number", "status", "duration", "time",
    "header", "body",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class Key:
    name: str
    type: KeyType
    column: str
    help: str
    choices: tuple[str, ...] = ()
    """The only values of a `choice`; examples for any other type."""
    aliases: tuple[str, ...] = ()


def _plain(name: str, key_type: KeyType, help: str, *choices: str) -> Key:
    return Key(name, key_type, name, help, choices)


TOKENS = "coalesce(input_tokens + output_tokens, input_tokens, output_tokens)"
_RECENTLY = ("15m", "1h", "today", "yesterday", "7d")

KEYS = (
    _plain("kind", "choice", "What sort of activity", *get_args(Kind)),
    _plain("source", "choice", "What caused it", *get_args(Source)),
    _plain("outcome", "choice", "How it ended", *get_args(Outcome), "running"),
    _plain("locality", "choice", "Whether it left this machine", *get_args(Locality)),
    _plain("status", "status", "HTTP status, or its class", "200", "4xx", "5xx", "429"),
    Key("since", "time", "started_us", "Started then or later", _RECENTLY),
    Key("until", "time", "started_us", "Started then or earlier", _RECENTLY),
    _plain("model", "name", "Model name"),
    _plain("provider", "name", "Provider name"),
    _plain("tool", "names", "A tool that ran, or that a model asked for"),
    _plain("agent", "name", "Agent name"),
    _plain("host", "host", "Destination, with or without its port"),
    _plain("method", "name", "HTTP method", "GET", "POST", "PUT", "PATCH", "DELETE"),
    _plain("url", "text", "Part of the URL"),
    _plain("summary", "text", "Part of the summary"),
    _plain("error", "text", "Part of the error"),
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
    _plain("input_tokens", "number", "Input tokens, cached ones included"),
    _plain("output_tokens", "number", "Output tokens, reasoning included"),
    _plain("cached_tokens", "number", "Input tokens read from a cache"),
    _plain("cache_write_tokens", "number", "Input tokens written to a cache"),
    _plain("reasoning_tokens", "number", "Output tokens spent on reasoning"),
    _plain("cost", "number", "In US dollars", "0.01"),
    _plain("cost_is_lower_bound", "choice", "Part of the call has no price", "true", "false"),
    _plain("finish_reason", "name", "Why the model stopped", "stop", "length", "tool_calls"),
    Key("trace", "id", "trace_id", "Trace id, or its start", aliases=("trace_id",)),
    Key("parent", "id", "parent_id", "Id of the step above", aliases=("parent_id",)),
    _plain("inferred", "choice", "What was worked out from the traffic", *get_args(Inferred)),
    _plain("observed_parent_id", "id", "Id of the parent that an inferred one stands for"),
    _plain("ruling", "name", "What was done at a breakpoint", "*edited", "*answered", "*failed"),
    _plain("replay_of", "id", "Id of the original"),
    _plain("id", "id", "Record id, or its start"),
    _plain("seq", "number", "Place in the chain"),
    Key("started_at", "time", "started_us", "When it started"),
    Key("recorded_at", "time", "recorded_us", "When it entered the log"),
    Key("withheld", "choice", "withheld", "Its content was withheld", ("true", "false")),
)

KEYS_BY_NAME = {name: key for key in KEYS for name in (key.name, *key.aliases)}

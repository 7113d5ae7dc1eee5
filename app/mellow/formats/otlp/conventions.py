"""Reads a span's attributes under each of the names that instrumentations use for them.

The names are those of OpenTelemetry's GenAI conventions, old and new, OpenInference,
OpenLLMetry and the Vercel AI SDK. The first that is present counts.
"""

from typing import Any

from mellow.base.addresses import Origin, origin_of
from mellow.base.jsontext import Json, mapping, string
from mellow.base.records import Kind
from mellow.base.units import SECOND
from mellow.dialects.conversation import Usage, token_count
from mellow.formats.otlp.messages import decoded

MODEL = (
    "gen_ai.request.model", "llm.request.model_name", "llm.model_name", "embedding.model_name",
    "gen_ai.response.model", "ai.model.id",
)  # fmt: skip
RESPONSE_MODEL = (
    "gen_ai.response.model",
    "llm.response.model_name",
    "llm.model_name",
    "ai.response.model",
)
SERVICE_TIER = ("openai.response.service_tier", "gen_ai.openai.response.service_tier")
INPUT_AUDIO = ("gen_ai.usage.audio.input_tokens", "llm.token_count.prompt_details.audio")
OUTPUT_AUDIO = ("gen_ai.usage.audio.output_tokens", "llm.token_count.completion_details.audio")
OUTPUT_IMAGES = ("gen_ai.usage.image.output_tokens",)
PROVIDER = (
    "gen_ai.provider.name",
    "gen_ai.system",
    "llm.provider",
    "llm.system",
    "ai.model.provider",
)
FINISH_REASON = (
    "gen_ai.response.finish_reasons", "gen_ai.response.finish_reason", "llm.finish_reason",
    "ai.response.finishReason",
)  # fmt: skip
AGENT = ("gen_ai.agent.name", "agent.name", "ai.telemetry.functionId")
TOOL = ("gen_ai.tool.name", "tool.name", "traceloop.entity.name", "ai.toolCall.name")
INPUT = (
    "gen_ai.tool.call.arguments", "input.value", "traceloop.entity.input", "gen_ai.input.messages",
    "ai.toolCall.args", "ai.prompt", "tool_arguments",
)  # fmt: skip
OUTPUT = (
    "gen_ai.tool.call.result", "output.value", "traceloop.entity.output", "gen_ai.output.messages",
    "ai.toolCall.result", "ai.response.text", "ai.response.object", "tool_response", "final_result",
)  # fmt: skip
COST = ("llm.cost.total", "gen_ai.usage.cost")
STATUS = ("http.response.status_code", "http.status_code")
TOKENS = {
    "input_tokens": (
        "gen_ai.usage.input_tokens", "llm.token_count.prompt", "gen_ai.usage.prompt_tokens",
        "ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens",
    ),
    "output_tokens": (
        "gen_ai.usage.output_tokens", "llm.token_count.completion",
        "gen_ai.usage.completion_tokens", "ai.usage.outputTokens", "ai.usage.completionTokens",
    ),
    "cached_tokens": (
        "gen_ai.usage.cache_read.input_tokens", "llm.token_count.prompt_details.cache_read",
        "gen_ai.usage.cache_read_input_tokens", "ai.usage.cachedInputTokens",
    ),
    "reasoning_tokens": (
        "gen_ai.usage.reasoning.output_tokens", "llm.token_count.completion_details.reasoning",
        "gen_ai.usage.reasoning_tokens", "ai.usage.reasoningTokens",
    ),
    "cache_write_tokens": (
        "gen_ai.usage.cache_creation.input_tokens", "llm.token_count.prompt_details.cache_write",
        "gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_creation_input_tokens",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
    ),
}  # fmt: skip
"""By the fields of `Usage`. Each starts with GenAI's name, then OpenInference's."""

_OPERATION = ("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind")
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("llm", "chat", "text_completion", "generate_content"), "model"),
    "llm_call": "model",
    **dict.fromkeys(("embedding", "embeddings"), "model"),
    **dict.fromkeys(("tool", "execute_tool", "tool_call"), "tool"),
}
# By the last word of `ai.operationId`, such as `ai.generateText.doGenerate`.
_VERCEL_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("doGenerate", "doStream", "doEmbed"), "model"),
    "toolCall": "tool",
}
# Not `openai` or `anthropic`: a span calls any server by these names that speaks their API.
_HOSTED_PROVIDERS = (
    "aws", "az.", "azure", "cohere", "deepseek", "gcp.", "gemini", "google", "groq", "ibm.",
    "mistral", "moonshot", "openrouter", "perplexity", "together", "vertex", "x_ai", "xai",
)  # fmt: skip
_URL = ("gen_ai.openai.api_base", "llm.openai.api_base", "url.full", "http.url")
_CONTENT_EVENTS = (
    "gen_ai.client.inference.operation.details", "gen_ai.content.prompt",
    "gen_ai.content.completion",
)  # fmt: skip
_FIRST_TOKEN_EVENTS = (
    "First Token Stream Event",
    "llm.content.completion.chunk",
    "ai.stream.firstChunk",
)
_EMPTY_VALUES: tuple[object, ...] = (None, "", [])
_PARAMETER_PREFIX = "gen_ai.request."


def with_event_attributes(attributes: Json, events: list[Json]) -> Json:
    """Returns the attributes, with those of the events that carry messages added."""
    for event in events:
        if event["name"] in _CONTENT_EVENTS:
            attributes = event["attributes"] | attributes
    return attributes


def first(attributes: Json, names: tuple[str, ...]) -> Any:
    """Returns the first value under these names that is not empty, or None."""
    for name in names:
        if name in attributes and attributes[name] not in _EMPTY_VALUES:
            return attributes[name]
    return None


def take(attributes: Json, names: tuple[str, ...]) -> Any:
    """Like `first`, and removes the value from the attributes."""
    for name in names:
        if attributes.get(name) not in _EMPTY_VALUES:
            return attributes.pop(name)
    return None


def text(attributes: Json, names: tuple[str, ...]) -> str:
    """Like `first`, as a string. Of a list, it takes the first item."""
    value = first(attributes, names)
    return string(value[0] if isinstance(value, list) else value)


def count(attributes: Json, names: tuple[str, ...]) -> int | None:
    """Like `first`, as a whole number. None if it is not a plausible count."""
    value = first(attributes, names)
    if isinstance(value, float) or (isinstance(value, str) and value.isdecimal()):
        value = int(value) if len(str(value)) < 20 else None
    return token_count(value)


def amount(attributes: Json, names: tuple[str, ...]) -> float | None:
    """Like `first`, as a float. None if it is not a plausible amount."""
    value = first(attributes, names)
    if type(value) in (int, float) and 0 <= value < 2**32:
        return float(value)
    return None


def kind_of(name: str, attributes: Json) -> Kind:
    """Returns whether the span is a model call, a tool call or any other span."""
    # The operation comes first: an agent's span may name a model and sum its calls' tokens.
    operation = text(attributes, _OPERATION).lower()
    if name.startswith("handoff") and not first(attributes, TOOL):
        return "span"  # OpenInference calls it a tool, but it is the effect of one.
    if operation:
        return _KINDS.get(operation, "span")
    if operation := string(attributes.get("ai.operationId")):
        return _VERCEL_KINDS.get(operation.rpartition(".")[2], "span")
    if first(attributes, TOOL[:2]):
        return "tool"
    is_about_a_model = first(attributes, MODEL) or first(attributes, TOKENS["input_tokens"])
    has_prompt = any(key.startswith(("gen_ai.prompt", "gen_ai.input.")) for key in attributes)
    return "model" if is_about_a_model or has_prompt else "span"


def agent_of(attributes: Json) -> str:
    """Returns the name of the agent that the span belongs to, or ""."""
    metadata = mapping(decoded(attributes.get("metadata")))
    return text(attributes, AGENT) or string(metadata.get("lc_agent_name"))


def is_whole_agent(attributes: Json) -> bool:
    """Whether the span is of an agent's run, and not of one of its steps."""
    is_vercel_run = string(attributes.get("ai.operationId")).count(".") == 1
    return is_vercel_run or text(attributes, _OPERATION).lower() in ("invoke_agent", "agent")


def provider_of(attributes: Json) -> str:
    provider = text(attributes, PROVIDER).lower()
    if "ai.operationId" in attributes:
        return provider.partition(".")[0]  # It adds the API, as in `openai.responses`.
    return provider


def usage_of(attributes: Json) -> Usage:
    counts = {field: count(attributes, names) for field, names in TOKENS.items()}
    cache = (counts["cached_tokens"] or 0) + (counts["cache_write_tokens"] or 0)
    # Cached tokens are part of the input. A smaller count leaves them out, as Anthropic's does.
    given = counts["input_tokens"]
    if given is not None and given < cache:
        counts["input_tokens"] = given + cache
    return Usage(**counts)


def first_token_us(attributes: Json, events: list[Json], started_us: int) -> int | None:
    """Returns the wait for the first token, from an attribute or else from an event."""
    seconds = amount(attributes, ("gen_ai.response.time_to_first_chunk",))
    if seconds is not None:
        return round(seconds * SECOND)
    moments = (e["time_unix_nano"] // 1000 for e in events if e["name"] in _FIRST_TOKEN_EVENTS)
    return next((moment - started_us for moment in moments if moment >= started_us), None)


def parameters_of(attributes: Json) -> Json:
    """Returns a model call's parameters, such as its temperature, without its messages."""
    given = mapping(decoded(attributes.get("llm.invocation_parameters")))
    named = {
        k[len(_PARAMETER_PREFIX) :]: v
        for k, v in attributes.items()
        if k.startswith(_PARAMETER_PREFIX)
    }
    return {k: v for k, v in (given | named).items() if k not in ("messages", "prompt")}


def is_hosted(attributes: Json, server: Origin | None) -> bool:
    """Whether the call went to another machine, by its server or else by its provider."""
    if server:
        return not server.is_local
    return text(attributes, PROVIDER).lower().startswith(_HOSTED_PROVIDERS)


def request_line(name: str, attributes: Json) -> str:
    """Returns a span's name, with the path if it is an HTTP client's, whose name is its method."""
    method = text(attributes, ("http.request.method", "http.method"))
    _, _, address = text(attributes, _URL).partition("://")
    if not method or not address or name.removeprefix("HTTP ") != method:
        return name
    return f"{method} /{address.partition('?')[0].partition('/')[2]}"


def server_of(attributes: Json) -> Origin | None:
    """Returns the server that the span called, if it names one."""
    url = text(attributes, _URL)
    host = string(attributes.get("server.address"))
    if host.count(":") > 1 and "[" not in host:
        host = f"[{host}]"
    if "://" in host:
        url = host
    elif host:
        port = count(attributes, ("server.port",)) or 443
        scheme = "http" if port == 80 else "https"
        url = f"{scheme}://{host}:{port}"
    try:
        return origin_of(url) if url else None
    except ValueError:
        return None

"""Replies in OpenAI Chat, with the liberties that compatible servers take."""

from collections.abc import Iterator
from typing import Any

from mellow.base.jsontext import Json, JsonPath, mapping, sequence, string
from mellow.base.records import Bill
from mellow.dialects.assembler import Assembler, Fragments
from mellow.dialects.billing import service_tier, token_units
from mellow.dialects.conversation import Attachment, Part, Reasoning, Text, Usage, token_count
from mellow.dialects.dialect import error_message
from mellow.dialects.openai_calls import ToolCalls, calls_in, executed_call

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_DETAIL_TEXT_KEYS = {"reasoning.text": "text", "reasoning.summary": "summary"}
# Where DeepSeek, Mistral, Moonshot and proxies for Claude count cache hits.
_CACHED_KEYS = (
    "prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens",
)  # fmt: skip


def content_parts(content: Any, path: JsonPath = ()) -> Iterator[Text | Reasoning | Attachment]:
    if isinstance(content, str):
        yield Text(content, path)
    for index, block in enumerate(map(mapping, sequence(content))):
        key = "refusal" if "refusal" in block else "text"
        if isinstance(block.get(key), str):
            yield Text(block[key], (*path, index, key))
        elif "thinking" in block:
            inner = (string(mapping(item).get("text")) for item in sequence(block["thinking"]))
            yield Reasoning(string(block["thinking"]) or "".join(inner))
        else:
            label = string(block.get("type")).removeprefix("input_").removesuffix("_url")
            yield Attachment(label or "data", block)


def reasoning_key(message: Json) -> str | None:
    """Only the first, since some servers send the same text under two names."""
    for key in REASONING_KEYS:
        if key in message and string(message[key]):
            return key
    return None


def read_usage(usage: Json, input_key: str, output_key: str) -> Usage:
    """Chat and Responses differ only in what they call input and output."""
    given, made = token_count(usage.get(input_key)), token_count(usage.get(output_key))
    cache = mapping(usage.get(f"{input_key}_details"))
    reasoning = token_count(mapping(usage.get(f"{output_key}_details")).get("reasoning_tokens"))
    total = token_count(usage.get("total_tokens"))
    # Some compatible servers count reasoning in the total alone.
    if total and given and made is not None and (left_out := total - given - made) > 0:
        made, reasoning = made + left_out, reasoning or left_out
    cached = cache.get("cached_tokens")
    for key in _CACHED_KEYS:
        if not cached and key in usage:
            cached = usage[key]
    written = cache.get("cache_write_tokens", usage.get("cache_creation_input_tokens"))
    return Usage(given, made, token_count(cached), reasoning, token_count(written))


def read_units(usage: Usage, given: Any, made: Any) -> dict[str, int | None]:
    """`given` and `made` are the details of the input and the output."""
    units = token_units(usage)
    if given:
        units["input_audio_tokens"] = token_count(mapping(given).get("audio_tokens"))
    if made:
        units["output_audio_tokens"] = token_count(mapping(made).get("audio_tokens"))
        units["output_image_tokens"] = token_count(mapping(made).get("image_tokens"))
    return units


class ChatAssembler(Assembler):
    """Follows the first choice. Any others stay in the recorded body."""

    NATURAL_ENDS = (
        "stop", "tool_calls", "function_call",
        # Together and local servers have words of their own, and proxies pass on a provider's.
        "eos", "eos_token", "end", "stop_sequence", "end_turn", "tool_use", "tool_call",
        "complete", "completed",
    )  # fmt: skip

    def __init__(self) -> None:
        super().__init__()
        self._text, self._reasoning = Fragments(), Fragments()
        self._reasoning_key: str | None = None
        self._reasoning_details: list[Json] = []
        self._calls = ToolCalls()
        self._executed: dict[int | None, Json] = {}
        self._attachments: list[Attachment] = []
        self._tier: Any = None

    def add_event(self, event: Json) -> None:
        self.model = self.model or string(event.get("model")) or None
        if "error" in event or "message" in event:
            self.error = self.error or error_message(event)
        for choice in sequence(event.get("choices")):
            if isinstance(choice, dict):
                self._add_choice(choice)
        if "x_groq" in event:
            self._add_counts(mapping(event["x_groq"]).get("usage"))
        if usage := event.get("usage"):
            self._add_counts(usage)
            self._tier = event.get("service_tier") or self._tier
        elif self._tier is None:
            self._tier = event.get("service_tier", "")

    def _add_choice(self, choice: Json) -> None:
        reason = string(choice.get("finish_reason"))
        if not self._follows_choice(choice.get("index"), reason):
            return
        if reason and (usage := choice.get("usage")):
            self._add_counts(usage)
        if reason == "error":
            self.error = self.error or error_message(choice) or "The model stopped with an error."
        if delta := mapping(choice.get("delta")):
            self._add_content(delta)
            if calls := calls_in(delta):
                self._calls.add_deltas(calls)
                self.has_output = True
        elif self.has_output and "message" in choice:
            return  # Some streams end with the whole message again.
        elif message := mapping(choice.get("message")):
            self._add_content(message)
            self._calls.add_whole(calls_in(message))
        else:
            self._add_content({"content": choice.get("text")})

    def _add_content(self, delta: Json) -> None:
        if "refusal" in delta and (refusal := string(delta["refusal"])):
            self.refusal = (self.refusal or "") + refusal
        content = delta.get("content") or delta.get("refusal")
        if content := content or mapping(delta.get("audio")).get("transcript"):
            self.has_output = True
            if isinstance(content, str):
                self._text.append(content)
            else:
                self._add_parts(content)
        if key := reasoning_key(delta):
            self._reasoning.append(delta[key])
            self._reasoning_key, self.has_output = key, True
        if "reasoning_details" in delta:
            for detail in sequence(delta["reasoning_details"]):
                self._add_detail(mapping(detail))
        if "images" in delta:
            self._add_parts(delta["images"])
        if "executed_tools" in delta:
            for tool in map(mapping, sequence(delta["executed_tools"])):
                # A stream sends each twice: when it starts, and with its output.
                self._executed[token_count(tool.get("index", len(self._executed)))] = tool

    def _add_parts(self, content: Any) -> None:
        for part in content_parts(content):
            if isinstance(part, Attachment):
                self._attachments.append(part)
            else:
                (self._text if isinstance(part, Text) else self._reasoning).append(part.text)

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed block in fragments, and wants it back in one piece."""
        key = _DETAIL_TEXT_KEYS.get(string(detail.get("type")))
        last = self._reasoning_details[-1] if self._reasoning_details else {}
        if key and all(last.get(name) == detail.get(name) for name in ("type", "index")):
            text = string(last.get(key)) + string(detail.get(key))
            last |= {name: value for name, value in detail.items() if value} | {key: text}
        else:
            self._reasoning_details.append(dict(detail))

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        reasoning = self._reasoning.text()
        if reasoning or self._reasoning_details:
            extra: Json = {self._reasoning_key: reasoning} if self._reasoning_key else {}
            if self._reasoning_details:
                extra["reasoning_details"] = self._reasoning_details
            parts.append(Reasoning(reasoning or self._text_of_details(), extra))
        if self._executed:
            parts += map(executed_call, self._executed.values())
        if text := self._text.text():
            parts.append(Text(text))
        return [*parts, *self._attachments, *self._calls.finished()]

    def _text_of_details(self) -> str:
        return "".join([string(d.get("text") or d.get("summary")) for d in self._reasoning_details])

    def usage(self) -> Usage:
        return read_usage(self._counts, "prompt_tokens", "completion_tokens")

    def bill(self, usage: Usage) -> Bill:
        counts = self._counts
        given, made = counts.get("prompt_tokens_details"), counts.get("completion_tokens_details")
        # These searches and tools have fees that the usage does not spell out.
        has_fees = (
            self._executed or "num_search_queries" in counts or "-search" in (self.model or "")
        )
        units = read_units(usage, given, made)
        return Bill(self.model, units, service_tier(self._tier), None, bool(has_fees))

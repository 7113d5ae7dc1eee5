"""Recognises traffic that looks like a model's, but that no dialect reads."""

import re

from mellow.base import jsontext
from mellow.base.addresses import origin_of
from mellow.base.jsontext import mapping
from mellow.dialects.conversation import Reply

_MODEL_HOST = re.compile(
    r"api\.(?:openai|anthropic|cohere|groq|deepseek)\.com|api\.(?:mistral|x)\.ai|openrouter\.ai"
    r"|.*\.openai\.azure\.com|bedrock-runtime\..*\.amazonaws\.com"
    r"|(?:generativelanguage|cloudcode-pa|(?:.*-)?aiplatform)\.googleapis\.com"
)
_MODEL_SOCKET = re.compile(r"/(?:v1|openai)/realtime$|BidiGenerateContent")
_MODEL_PATH = re.compile(
    r"/images/(?:generations|edits|variations)$|/audio/(?:speech|transcriptions|translations)$"
    r"|/v1/threads/(?:[^/]+/)?runs(?:/[^/]+/submit_tool_outputs)?$"
    r"|/models/[^/]+:(?:predict|predictLongRunning|rawPredict|streamRawPredict)$"
    r"|/model/.+/invoke(?:-with-\w+-stream)?$|/agentAliases/.+/text$|/endpoints/.+/invocations"
    r"|/google\.[\w.]+Service/(?:\w*GenerateContent|Predict)$"
)
_GENERATES_NOTHING = re.compile(r"count.?tokens|input_tokens|tokenize|/moderations|/cachedC", re.I)
_SETTING_KEYS = (
    "model", "model_id", "modelId", "model_name", "max_tokens", "max_new_tokens", "n_predict",
    "temperature", "generationConfig", "sampling_params",
)  # fmt: skip
_PROMPT_KEYS = ("messages", "contents", "prompt", "input", "inputs")
_ANSWER_KEYS = ("output", "outputs", "response", "completion", "choices", "usage")
_SETTING = re.compile(f'"(?:{"|".join(_SETTING_KEYS)})"'.encode())
_LONGEST_BODY = 4 * 2**20


def looks_like_a_model_call(method: str, url: str, body: bytes) -> bool:
    """Whether a request that no dialect takes seems to put a model to work."""
    address = url.partition("?")[0]
    if method == "CONNECT":
        return bool(_MODEL_HOST.fullmatch(origin_of(url).host))
    if method == "GET":
        return bool(_MODEL_SOCKET.search(address))
    if method != "POST" or _GENERATES_NOTHING.search(address):
        return False
    if _MODEL_PATH.search(address):
        return True
    if len(body) > _LONGEST_BODY or not _SETTING.search(body):
        return False
    request = mapping(jsontext.parse(body))
    # A request that holds the answer too reports a call, as to a tracing service.
    if any(request.get(key) for key in _ANSWER_KEYS):
        return False
    settings = request | mapping(request.get("parameters"))
    has_prompt = any(request.get(key) for key in _PROMPT_KEYS)
    return has_prompt and any(key in settings for key in _SETTING_KEYS)


def is_unread(reply: Reply) -> bool:
    """Whether a response held nothing that its dialect knows."""
    has_counts = (reply.usage.input_tokens, reply.usage.output_tokens) != (None, None)
    return not (reply.message.parts or reply.finish_reason or has_counts)

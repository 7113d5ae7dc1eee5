"""What a request is for, as far as that decides whether it may go out or be answered twice."""

import re

from mellow.base import jsontext
from mellow.base.addresses import path_of
from mellow.base.jsontext import mapping, string
from mellow.capture.exchange import Request
from mellow.capture.request import RequestCopy
from mellow.dialects.registry import needs_no_model

_ASKS_ABOUT_A_MODEL = re.compile(
    r"(?:/messages/count_tokens|/responses/input_tokens|:countTokens|/count-tokens(?::rawPredict)?"
    r"|/api/show|/tokenize)\Z"
)
_MCP_READ = re.compile(r"initialize|ping|notifications/.*|.*/(?:list|read|get)")
_GRAPHQL_QUERY = re.compile(r"\s*(?:query\b|\{)")


def is_model_call(request: Request, copy: RequestCopy) -> bool:
    """Whether it calls a model. The path alone does not say: any API may have a /messages."""
    return bool(copy.dialect and (copy.model or needs_no_model(request.url)))


def is_harmless(request: Request) -> bool:
    """Whether a trial may send a request that the recording lacks."""
    return request.method in ("GET", "HEAD") or asks_about_a_model(request)


def asks_about_a_model(request: Request) -> bool:
    """Whether it only counts a prompt's tokens, or asks what a model can do."""
    path = path_of(request.url)
    return request.method == "POST" and bool(_ASKS_ABOUT_A_MODEL.search(path))


def only_reads(request: Request, copy: RequestCopy) -> bool:
    """Whether the request changes nothing, so that its answer may be given a second time."""
    if is_harmless(request):
        return True
    fields = mapping(jsontext.parse(copy.body))
    if "jsonrpc" in fields:
        return bool(_MCP_READ.fullmatch(string(fields.get("method"))))
    query = string(fields.get("query"))
    return bool(_GRAPHQL_QUERY.match(query)) and "{" in query and "mutation" not in query

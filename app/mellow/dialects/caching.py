"""Gives one spelling to requests that a provider's prompt cache treats as the same."""

import re
from typing import TYPE_CHECKING, Any

from mellow.base.jsontext import Json

if TYPE_CHECKING:  # The store imports this module, and must not load the dialects with it.
    from mellow.dialects.dialect import Dialect

_MEMBER_KEY = b'"cache_control"'
_BLOCK_KEY = b'"cachePoint"'
CACHE_MARK_KEYS = (_MEMBER_KEY, _BLOCK_KEY)
"""The keys of cache markers, as they stand in JSON text."""

_SETTINGS = rb"""\s*:\s*\{[\w\s":,-]*\}"""
_AS_MEMBER = _MEMBER_KEY + _SETTINGS
_AS_BLOCK = rb"\{\s*%s%s\s*\}" % (_BLOCK_KEY, _SETTINGS)
CACHE_MARK = re.compile(rb",\s*%s|%s\s*,\s*|,\s*%s" % (_AS_MEMBER, _AS_MEMBER, _AS_BLOCK))
"""A cache marker in a request's JSON text, with the comma that comes and goes with it."""


def without_cache_markers(dialect: "Dialect", request: Json) -> Json:
    """A request without its cache markers and null fields, and with lone text blocks as text."""
    result = {key: value for key, value in request.items() if key != dialect.cache_marker_key}
    history = request.get(dialect.history_key)
    if isinstance(history, list):
        result[dialect.history_key] = _bare_blocks(dialect, history)
    for key in dialect.system_keys:
        if key in request:
            result[key] = _bare_content(dialect, request[key])
    tools = dialect.tool_list(request)
    if tools:
        result = _with_value(result, dialect.tools_path, _bare_blocks(dialect, tools))
    return result


def as_blocks(content: Any) -> Any:
    """Content as a list of blocks. Providers that take a plain string read it as one text block."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content


def _bare_content(dialect: "Dialect", content: Any) -> Any:
    if not isinstance(content, list):
        return content
    blocks = _bare_blocks(dialect, content)
    match blocks:
        # A marker needs a block to sit on, so clients wrap and unwrap text as they move it.
        case [{"type": "text", "text": str(text), **rest}] if not rest:
            return text
    return blocks


def _bare_blocks(dialect: "Dialect", blocks: list[Any]) -> list[Any]:
    """A marker may be a key of a block, or a block of its own."""
    bare = []
    for block in blocks:
        if not isinstance(block, dict):
            bare.append(block)
        elif list(block) != [dialect.cache_marker_key]:
            bare.append(_bare_block(dialect, block))
    return bare


def _bare_block(dialect: "Dialect", block: Json) -> Json:
    bare = {}
    for key, value in block.items():
        if key == dialect.cache_marker_key or value is None:
            continue
        bare[key] = _bare_content(dialect, value) if key == dialect.content_key else value
    return bare


def _with_value(document: Json, path: tuple[str, ...], value: Any) -> Json:
    key = path[0]
    if len(path) > 1:
        value = _with_value(document[key], path[1:], value)
    return document | {key: value}

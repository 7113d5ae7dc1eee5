"""Makes tools of Python functions."""

import asyncio
import contextvars
import inspect
import re
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from docstring_parser import ParseError, google, numpydoc, rest
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsontext import Json
from mellow.base.text import one_line
from mellow.capture.masking import MissingSecret
from mellow.dialects.conversation import ToolSpec
from mellow.runtime.tools.entries import DEFAULT_TIMEOUT, Policy, valid_name
from mellow.runtime.tools.tool import BadCall, CallSite, Tool, ToolFailed, timed_out

# The library's own list of Google headings has no "Keyword Args", and only one letter case.
_GOOGLE_PARSER = google.GoogleParser(
    [
        google.Section(heading, "param", google.SectionType.MULTIPLE)
        for title in ("Args", "Arguments", "Parameters", "Params", "Keyword Args")
        for heading in (title, title.capitalize(), title.lower(), title.upper())
    ]
)
# The library takes a line that starts with :class:`Order` for a field, unless it is indented.
_LEADING_SPHINX_ROLE = re.compile(r"^(?=:[\w:]+:`)", re.MULTILINE)


def function_tool(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    approval: Policy = "ask",
    read_only: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> Tool:
    """Makes a tool of a Python function. Raises UsageError if it cannot.

    The tool's schema comes from the function's signature and docstring.
    """
    inner = function
    if isinstance(function, partial):
        inner = function.func
    own_name = getattr(inner, "__name__", type(inner).__name__)
    try:
        parameters = tuple(inspect.signature(function, eval_str=True).parameters.values())
        summary, model, schema = _arguments_model(parameters, inspect.getdoc(inner) or "")
    except Exception as error:
        raise UsageError(
            f"{own_name} cannot be a tool: {one_line(str(error).partition('. ')[0])}. "
            "Give a function whose parameters have types that JSON can carry."
        ) from error
    spec = ToolSpec(valid_name(name or own_name), description or summary, schema)
    return _FunctionTool(spec, approval, read_only, function, parameters, model, timeout)


@dataclass(frozen=True, slots=True)
class _FunctionTool:
    spec: ToolSpec
    approval: Policy
    is_read_only: bool
    function: Callable[..., Any]
    parameters: tuple[inspect.Parameter, ...]
    model: type[BaseModel]
    timeout: float

    def action(self, arguments: Json) -> str:
        self._bind(arguments)
        return f"Run the Python function {getattr(self.function, '__name__', self.spec.name)}"

    async def call(self, arguments: Json, site: CallSite) -> str:
        bound = self._bind(arguments)
        try:
            async with asyncio.timeout(self.timeout) as limit:
                value = await call_user_function(bound)
            return value if isinstance(value, str) else _as_json(value)
        except (BadCall, ToolFailed, MissingSecret):
            raise
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            raise ToolFailed(
                "CancelledError: something that it waited for was cancelled."
            ) from None
        except (Exception, SystemExit) as error:
            if limit.expired():
                raise timed_out(self.timeout) from None
            raise ToolFailed(f"{type(error).__name__}: {error}".removesuffix(": ")) from error

    def _bind(self, arguments: Json) -> Callable[[], Any]:
        """Binds the arguments to the function, converted to the types that it declares."""
        try:
            values = self.model.model_validate(arguments)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors())
            raise BadCall(" ".join(f"The argument {problem}" for problem in problems)) from None
        positional = []
        named = dict(values.model_extra or {})
        for parameter in filter(_is_named, self.parameters):
            value = getattr(values, _field_name(parameter))
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[parameter.name] = value
        return partial(self.function, *positional, **named)


class _WithoutTitles(GenerateJsonSchema):
    """Leaves titles out of a schema: they repeat the names, and cost tokens in each request."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def emit_warning(self, kind: object, detail: str) -> None:
        """Stays silent when a default that JSON cannot carry is left out."""


def _arguments_model(
    parameters: tuple[inspect.Parameter, ...], docstring: str
) -> tuple[str, type[BaseModel], Json]:
    """Returns the tool's description, a model that validates its arguments, and their schema."""
    named_parameters = list(filter(_is_named, parameters))
    summary, descriptions = read_docstring(docstring, [p.name for p in named_parameters])
    fields: dict[str, Any] = {
        _field_name(p): _field_definition(p, descriptions.get(p.name)) for p in named_parameters
    }
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    config = ConfigDict(extra="allow" if takes_any else "forbid")
    model = create_model("Arguments", __config__=config, **fields)
    schema = model.model_json_schema(schema_generator=_WithoutTitles)
    del schema["title"]
    return summary, model, schema


def read_docstring(docstring: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """Returns a function's description, and those of its parameters that are in `names`.

    If the parameters cannot be read, the whole docstring is the description, so nothing is lost.
    """
    text = _LEADING_SPHINX_ROLE.sub(" ", docstring)
    for parse in (_GOOGLE_PARSER.parse, rest.parse, numpydoc.parse):
        try:
            parsed = parse(text)
        except ParseError:
            continue
        descriptions: dict[str, str] = {}
        for parameter in parsed.params:
            # NumPy style describes several at once as "x, y : int".
            for name in map(str.strip, parameter.arg_name.split(",")):
                if name in names:
                    descriptions.setdefault(name, _unwrap_lines(parameter.description or ""))
        # The library stops at a stray line that is not indented, and drops the entries after it.
        unread = (name for name in names if name not in descriptions)
        is_cut_short = any(re.search(rf"^ +{name}( \(.*\))?:", text, re.M) for name in unread)
        if descriptions and not is_cut_short:
            return (parsed.description or "").strip(), descriptions
    return docstring.strip(), {}


def _unwrap_lines(text: str) -> str:
    """Puts each paragraph on one line."""
    paragraphs = re.split(r"\n\s*\n", text.strip())
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)


def _field_definition(parameter: inspect.Parameter, description: str | None) -> tuple[Any, Any]:
    """A parameter's annotation and default, as `create_model` takes them."""
    annotation = parameter.annotation
    if annotation is parameter.empty:
        annotation = Any
    default = parameter.default
    if default is parameter.empty:
        default = ...
    options: Json = {"alias": parameter.name}
    if description:
        options["description"] = description
    return Annotated[annotation, Field(**options)], default


def _field_name(parameter: inspect.Parameter) -> str:
    """A parameter's name in the model. pydantic reserves names such as `json` and `_id`."""
    return f"argument_{parameter.name}"


def _is_named(parameter: inspect.Parameter) -> bool:
    """Whether the parameter is neither `*args` nor `**kwargs`."""
    return parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def _as_json(value: Any) -> str:
    return jsontext.dumps(to_jsonable_python(value, fallback=str))


async def call_user_function(function: Callable[[], Any]) -> Any:
    """Calls a function that may be async. A plain one runs in a thread."""
    if inspect.iscoroutinefunction(function):
        value = function()
    else:
        value = await in_thread(function)
    if inspect.isawaitable(value):
        return await value
    return value


async def in_thread(function: Callable[[], Any]) -> Any:
    """Runs a function in a daemon thread, and returns its result.

    In the event loop's own pool, a function that never returns would keep Mellow from exiting.
    """
    outcome: Future[Any] = Future()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function())
            except StopIteration as error:  # An asyncio future refuses this one.
                outcome.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return await asyncio.wrap_future(outcome)

import asyncio
import sys
import threading
from datetime import date
from functools import partial
from typing import Literal

import pytest
from pydantic import BaseModel

from mellow.base.errors import UsageError
from mellow.runtime.tools.functions import function_tool, read_docstring

auto = partial(function_tool, name="f", approval="auto")


class Line(BaseModel):
    sku: str


def book(day: date, /, line: Line, json: Literal["a", "b"] = "a", _id=None):
    """Books a delivery.

    Args:
        day: When it comes.
    """
    return {"next": day.replace(day=day.day + 1), "sku": line.sku, "json": json}


def test_the_schema_comes_from_the_signature_and_the_docstring():
    tool = function_tool(book)
    assert (tool.spec.name, tool.spec.description) == ("book", "Books a delivery.")
    assert (tool.approval, tool.is_read_only) == ("ask", False)
    assert tool.spec.schema["required"] == ["day", "line"]
    assert tool.spec.schema["properties"] == {
        "day": {"type": "string", "format": "date", "description": "When it comes."},
        "line": {"$ref": "#/$defs/Line"},
        "json": {"type": "string", "enum": ["a", "b"], "default": "a"},
        "_id": {"default": None},
    }


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    ab: Other.\n    a (int): One\n        two.\n\nReturns:\n    a: No.",
        ":param ab: Other.\n:param int a: One\n    two.\n:returns: No.",
        "Parameters\n----------\nab\n    Other.\na : int\n    One\n    two.\n\nReturns\n---\nNo.",
    ],
)
def test_each_docstring_style_is_read(section):
    described = {"a": "One two.", "ab": "Other."}
    assert read_docstring(f"Does it.\n\n{section}", ["a", "ab", "c"]) == ("Does it.", described)


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    sku: The code,\n        in capitals.\n\n        Ask first.\n    n: How many.",
        ":param sku: The code,\n    in capitals.\n\n    Ask first.\n:param n: How many.",
        "Parameters\n----------\nsku : str\n    The code,\n    in capitals.\n\n    Ask first.\n"
        "n : int\n    How many.",
    ],
)
def test_every_paragraph_about_a_parameter_reaches_the_model(section):
    def order(sku: str, n: int): ...

    order.__doc__ = f"Orders stock.\n\nIt takes a day.\n\n{section}"
    spec = function_tool(order).spec
    assert spec.description == "Orders stock.\n\nIt takes a day."
    assert {name: one["description"] for name, one in spec.schema["properties"].items()} == {
        "sku": "The code, in capitals.\n\nAsk first.",
        "n": "How many.",
    }


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    a: Same.\n\nKeyword Args:\n    b: Same.",
        "args:\n    a: Same.\n    b: Same.\n\nRaises:\n    If it fails.",
        "Parameters\n----------\na, b : int\n    Same.",
    ],
)
def test_less_usual_parameter_sections_are_read(section):
    described = {"a": "Same.", "b": "Same."}
    assert read_docstring(f"Does it.\n\n{section}", ["a", "b"]) == ("Does it.", described)


def test_a_sphinx_role_that_starts_a_line_stays_in_the_description():
    description, described = read_docstring("Makes an\n:class:`Order`.\n\n:param a: One.", ["a"])
    assert description.split() == ["Makes", "an", ":class:`Order`."]
    assert described == {"a": "One."}


@pytest.mark.parametrize(
    "docstring",
    [
        "",
        "Does it.\n\nReturns:\n    A count.",
        "Does it.\n\nArgs:\n    a - no colon",
        "Does it.\n\nArgs:\n    a: One,\nstray.\n    b (int): Two.",
    ],
)
def test_a_docstring_whose_parameters_cannot_be_read_is_given_whole(docstring):
    assert read_docstring(docstring, ["a", "b"]) == (docstring, {})


def test_a_type_that_json_cannot_carry_is_refused():
    def wait(event: threading.Event): ...

    with pytest.raises(UsageError, match=r"wait cannot be a tool: .*Event"):
        function_tool(wait)


async def test_the_function_gets_the_types_that_it_names(shop):
    await shop.open("", auto(book))
    told = await shop.call("f", day="2026-01-02", line={"sku": "x"})
    assert told == '{"next":"2026-01-03","sku":"x","json":"a"}'
    told = await shop.call("f", day="soon", line={"sku": "x"})
    assert told.startswith("The argument day: Input should be a valid date")


async def gives_up():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("function", "told"),
    [
        (lambda: {}["sku"], "KeyError: 'sku'"),
        (lambda: sys.exit(3), "SystemExit: 3"),
        (lambda: next(iter([])), "RuntimeError: StopIteration()"),
        (gives_up, "CancelledError"),
    ],
)
async def test_an_exception_is_an_error_for_the_model(shop, function, told):
    await shop.open("", auto(function))
    assert (await shop.call("f")).startswith(told)
    assert await shop.outcomes("tool") == ["failed"]


async def test_a_function_that_hangs_holds_up_nothing_and_times_out(shop):
    release = threading.Event()

    async def forever():
        await asyncio.Future()

    await shop.open(
        "", auto(lambda: release.wait(), timeout=0.05), auto(forever, name="g", timeout=0.05)
    )
    results = await shop.call_all(("f", {}), ("g", {}))
    release.set()
    assert [result.text.partition(":")[0] for result in results] == ["Timed out"] * 2


async def test_an_entry_finds_its_function_beside_the_agents_file(shop):
    (shop.folder / "stock.py").write_text("async def units(sku: str):\n    return len(sku)")
    await shop.open('[[tools]]\nfunction = "stock:units"')
    shop.will_answer("once")
    assert await shop.call("units", sku="abc") == "3"
    assert shop.questions[0].action == "Run the Python function units"

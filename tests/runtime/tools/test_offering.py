import json
import re
from copy import deepcopy

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from mellow.dialects.conversation import ToolSpec
from mellow.plugins import ToolPreCall, hook, registered
from mellow.runtime.tools.definitions import definitions_for
from tests.support.scripted_agent import Use

TEXT = {"type": "string"}
ODD_TOOL = """
[[tools]]
name = "3d_render"
method = "POST"
url = "SHOP/render"
parameters."ids[]" = { type = "array" }
parameters.ids = { type = "string", default = "all" }
"""
GEMINI_KEYWORDS = {
    "type", "description", "title", "default", "nullable", "pattern", "minimum", "maximum", "enum",
    "format", "items", "properties", "required", "anyOf",
}  # fmt: skip


def offered(schema, for_gemini=False):
    return definitions_for([ToolSpec("f", "", schema)], for_gemini=for_gemini)[0].spec.schema


async def test_the_model_sees_accepted_names_and_the_tool_and_its_guards_their_own(shop):
    seen = []

    @hook(ToolPreCall, guard=True)
    def guard(payload):
        seen.append((payload.tool, dict(payload.arguments)))

    await shop.open(ODD_TOOL)
    assert list(shop.specs["_3d_render"].schema["properties"]) == ["ids_2", "ids"]
    shop.will_answer("always")
    with registered(guard):
        await shop.call("_3d_render", ids_2=[1])
    assert shop.requests[0].json == {"ids": "all", "ids[]": [1]}
    assert seen == [("3d_render", {"ids[]": [1]})]
    assert 'approval = "auto"' in shop.path.read_text()


async def test_a_retry_does_not_repeat_a_renamed_tool(shop):
    await shop.open(ODD_TOOL + 'approval = "auto"')
    first = await shop.call("_3d_render", ids_2=[1])
    shop.toolbox.begin_retry()
    assert (await shop.call("_3d_render", ids_2=[1]), len(shop.requests)) == (first, 1)


@pytest.mark.parametrize("api", ["openai"])
async def test_a_gemini_model_behind_any_provider_gets_its_own_form(agent):
    tool = ODD_TOOL.replace("SHOP", "TOOLS").replace("ids[]", "x-ids") + 'approval = "auto"'
    thread = agent.says("", Use("a", '{"x_ids":[1]}', "_3d_render")).says("Done").thread(tool)
    path = thread.agent.path
    path.write_text(path.read_text().replace("smol", "google/gemini-3-pro"))
    await thread.ask("Hi")
    assert agent.model_requests[0].json["tools"][0]["function"]["parameters"]["required"] == [
        "x_ids"
    ]
    assert agent.tool_requests[0].json["x-ids"] == [1]


def test_a_plain_schema_is_offered_byte_for_byte():
    schema = {"properties": {"a": {"description": "A", "type": "string"}}, "type": "object"}
    assert json.dumps(offered(schema)) == json.dumps(schema)


def test_branches_at_the_root_become_one_object_that_says_what_goes_together():
    def action(name, field):
        return {"properties": {"do": {"const": name}, field: TEXT}, "required": ["do", field]}

    schema = {
        "oneOf": [{"$ref": "#/definitions/Add"}, action("drop", "id")],
        "allOf": [{"properties": {"shop": TEXT}, "required": ["shop"]}],
        "definitions": {"Add": action("add", "name")},
    }
    assert offered(schema) == {
        "type": "object",
        "properties": {
            "shop": TEXT,
            "do": {"anyOf": [{"const": "add"}, {"const": "drop"}]},
            "name": TEXT,
            "id": TEXT,
        },
        "required": ["shop", "do"],
        "description": 'Give one of these sets of arguments: (do="add", name) or (do="drop", id)',
    }


def test_a_reference_to_a_renamed_argument_still_leads_to_its_schema():
    schema = offered({"properties": {"a[]": TEXT, "b": {"$ref": "#/properties/a%5B%5D"}}})
    assert [Draft202012Validator(schema).is_valid({"b": b}) for b in ("x", 1)] == [True, False]


@pytest.mark.parametrize(
    ("given", "for_gemini", "wanted"),
    [
        ({"type": "array"}, False, {"type": "array", "items": {}}),
        ({"minimum": 0, "exclusiveMinimum": True}, False, {"exclusiveMinimum": 0}),
        ({"type": "String", "description": None}, False, TEXT),
        ({"pattern": r"\p{L}"}, False, {"description": r"Matches \p{L}"}),
        ({"type": ["string", "null"]}, True, TEXT | {"nullable": True}),
        ({"const": "a"}, True, TEXT | {"enum": ["a"]}),
        ({"enum": [1, 2]}, True, {"type": "number", "description": "(enum: [1,2])"}),
        ({"allOf": [TEXT], "description": "A"}, True, TEXT | {"description": "A"}),
    ],
)
def test_forms_that_a_provider_rejects_are_rewritten(given, for_gemini, wanted):
    assert offered({"properties": {"a": given}}, for_gemini)["properties"]["a"] == wanted


NAMES = st.sampled_from(["a", "a[]", "$a", "1", "é", "type", "a" * 70, "a-b"])
LEAVES = st.sampled_from(
    [
        True,
        {},
        TEXT,
        {"type": ["array", "null"]},
        {"type": "null"},
        {"const": 1},
        {"type": "file", "required": True},
        {"$ref": "#"},
        {"$ref": "#/$defs/A"},
        {"$ref": "#/properties/a"},
        {"$ref": "http://127.0.0.1:9/a"},
    ]
)
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            "type": st.sampled_from(["object", "array", ["object", "string"]]),
            "properties": st.dictionaries(NAMES, inner, max_size=3),
            "required": st.lists(NAMES, max_size=2),
            "items": inner | st.lists(inner, min_size=1, max_size=2),
            "then": inner,
            **dict.fromkeys(["allOf", "anyOf", "oneOf"], st.lists(inner, min_size=1, max_size=2)),
        },
    ),
    max_leaves=8,
)


def test_gemini_gets_each_type_of_a_value_that_also_has_branches():
    branches = [{"properties": {"id": TEXT}}]
    value = {"type": ["object", "string"], "properties": {}, "oneOf": branches}

    written = offered({"properties": {"a": value}}, for_gemini=True)["properties"]["a"]

    assert written == {"anyOf": [{"type": "object", "properties": {"id": TEXT}}, TEXT]}


def within(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for one in [*inner, schema["items"]] if "items" in schema else inner:
        yield from within(one)


@given(SCHEMAS.filter(lambda one: one is not True), SCHEMAS)
@example({"properties": {"$a": TEXT}, "required": ["a", "$a"]}, True)
def test_any_schema_is_offered_in_a_form_that_providers_accept(root, definition):
    schema = root | {"$defs": {"A": definition}}
    before = deepcopy(schema)
    portable = offered(schema)
    Draft202012Validator.check_schema(portable)
    assert portable["type"] == "object"
    assert not portable.keys() & {"allOf", "anyOf", "oneOf", "$ref"}
    assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in portable["properties"])
    for one in within(offered(schema, for_gemini=True)):
        assert one.keys() <= GEMINI_KEYWORDS
        assert isinstance(one.get("type"), str) or "anyOf" in one
        assert ("items" in one) == (one.get("type") == "array")
        assert set(one.get("required", ())) <= one.get("properties", {}).keys()
    assert schema == before

"""`python -m tests.docs.references` writes the parts of the manual that come from the code."""

import ast
import inspect
import json
import re
import textwrap
from itertools import pairwise
from typing import Literal, get_args, get_origin

from typer.main import get_command

from mellow.base.settings import Settings
from mellow.base.tomlfile import Table
from mellow.cli.main import app
from mellow.store.filters.keys import KEYS
from mellow.tui.actions import CATALOGUE
from tests.docs.pages import DOCS


def table(headings, rows):
    def line(cells):
        return "|" + "|".join(f" {cell} ".replace("|", r"\|") if cell else " " for cell in cells)

    rule = "|---" * len(headings)
    return "|\n".join([line(headings), rule, *map(line, rows), ""])


def code(words, between=", "):
    return between.join(f"`{word}`" for word in words)


def dashboard_keys():
    for scope, actions in CATALOGUE.items():
        yield table([scope, ""], [(code(one.key_names, " "), one.title) for one in actions])


def filter_keys():
    def row(key):
        values = code(key.choices) if key.type == "choice" else key.type
        return code((key.name, *key.aliases)), key.help, values

    yield table(["Key", "Meaning", "Values"], map(row, KEYS))


def every_command(group=None, path="mellow"):
    for name, command in (group or get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from every_command(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def commands():
    for path, command in every_command():
        shown = [one for one in command.params if not one.hidden]
        arguments = [_argument(one) for one in shown if one.param_type_name == "argument"]
        dashes = ["--"] * (command.context_settings.get("allow_interspersed_args") is False)
        yield f"## {' '.join([path, *dashes, *arguments])}\n"
        yield textwrap.fill(" ".join(command.help.split()), 100) + "\n"
        if shown:
            yield table(["Takes", "Meaning"], map(_parameter_row, shown))


def _argument(argument):
    name = argument.metavar + "…" * (argument.nargs != 1)
    return name if argument.required else f"[{name}]"


def _parameter_row(parameter):
    is_option = parameter.param_type_name == "option"
    names = ", ".join([*sorted(parameter.opts, key=len), *parameter.secondary_opts]) * is_option
    meaning = [parameter.help]
    if is_option and parameter.required:
        meaning.append("Required.")
    elif parameter.default:
        meaning.append(f"The default is `{parameter.default}`.")
    return code([f"{names} {parameter.metavar or ''}".strip()]), " ".join(meaning)


def settings():
    yield table(["Setting", "Default", "Meaning"], _setting_rows(Settings))


def _setting_rows(model, prefix=""):
    for name, field in model.model_fields.items():
        path = prefix + name + ".NAME" * (get_origin(field.annotation) is dict)
        kinds = (field.annotation, *get_args(field.annotation))
        if inner := next(filter(_is_table, kinds), None):
            yield from _setting_rows(inner, f"{path}.")
            continue
        meaning = _field_docstrings(model)[name]
        if get_origin(field.annotation) is Literal:
            meaning += f" One of {code(map(json.dumps, get_args(field.annotation)))}."
        yield code([path]), _default(field), meaning


def _is_table(kind):
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Table)


def _default(field):
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    return "" if default in (None, {}) else code([json.dumps(default)])


def _field_docstrings(model):
    body = ast.parse(inspect.getsource(model)).body[0].body
    return {
        field.target.id: " ".join(after.value.value.split())
        for field, after in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


REFERENCES = {
    "reference/commands.md": ("commands", commands),
    "reference/dashboard.md": ("keys", dashboard_keys),
    "reference/filters.md": ("keys", filter_keys),
    "reference/settings.md": ("settings", settings),
}


def up_to_date(name):
    """The page, with the reference between its two comments written afresh."""
    marker, paragraphs = REFERENCES[name]
    opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    before, _, after = re.split(f"{opening}|{closing}", (DOCS / name).read_text())
    return "\n".join([before + opening, *paragraphs(), closing + after])


if __name__ == "__main__":
    for name in REFERENCES:
        (DOCS / name).write_text(up_to_date(name))

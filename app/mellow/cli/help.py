"""Formats a command's help. Typer's own shows Python types, as in `{FILE} <list[str]>`."""

import re
from typing import Any

from typer.core import TyperCommand

_TYPE = re.compile(r" <.*>$")
_RANGE = re.compile(r"  \[[\d<=>x]+\]$|; [\d<=>x]+(?=\]$)")


class Command(TyperCommand):
    """A command whose usage line and option list are in the usual shell notation."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = ["[OPTIONS]"]
        if not ctx.allow_interspersed_args:
            pieces.append("--")
        for parameter in self.params:
            if parameter.get_help_record(ctx):
                pieces += [re.sub("[{}]", "", name) for name in parameter.get_usage_pieces(ctx)]
        return pieces

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for kind in ("argument", "option"):
            rows = []
            for parameter in self.get_params(ctx):
                record = parameter.get_help_record(ctx)
                if record and parameter.param_type_name == kind:
                    name, text = record
                    rows.append((_TYPE.sub("", name), _RANGE.sub("", text)))
            if rows:
                with formatter.section(f"{kind.title()}s"):
                    formatter.write_dl(rows)

"""The fields that say what a good run is, for an eval, a bisection and the grid's judge."""

from typing import NamedTuple, Self

from mellow.analysis.evals import Requirements, containing, read_requirements
from mellow.base.errors import MellowError
from mellow.base.home import typed_path
from mellow.tui.pane import DashboardSource
from mellow.tui.prompts import error_text
from mellow_widgets.form import Field, FieldError, Form, PathField, TextField


class Checks(NamedTuple):
    """What a run must satisfy besides ending well, as the user typed it."""

    text: str = ""
    file: str = ""

    @classmethod
    def recalled(cls, source: DashboardSource, *names: str) -> "Checks":
        """Those last given for one of these filters or traces, or else the last file of all."""
        for name in names:
            if name in source.checks:
                return source.checks[name]
        files = [checks.file for checks in source.checks.values() if checks.file]
        return cls(file=files[-1] if files else "")

    @classmethod
    def of(cls, form: Form) -> Self:
        return cls(form.text("contains").strip(), form.text("file").strip())

    def keep(self, source: DashboardSource, name: str) -> None:
        source.checks.pop(name, None)
        source.checks[name] = self

    def fields(self) -> list[Field]:
        return [
            TextField(
                "contains",
                "Answer contains",
                self.text,
                help="A good run's answer has this text, in any letter case.",
            ),
            PathField(
                "file",
                "Requirements",
                self.file,
                placeholder="a TOML file",
                help="A file of [[requirements]] on a good run's tools, answer and limits.",
            ),
        ]

    def requirements(self) -> Requirements | None:
        """Reads the file. Raises FieldError."""
        found = Requirements()
        if self.file:
            try:
                found = read_requirements(typed_path(self.file))
            except (MellowError, OSError) as error:
                raise FieldError("file", error_text(error)) from None
        if self.text:
            found = found._replace(listed=[*found.listed, containing(self.text)])
        return found if found.listed else None

    def needed_requirements(self) -> Requirements:
        """As `requirements`, where the exit status is not enough."""
        found = self.requirements()
        if found is None:
            raise FieldError("contains", "Type a text that a good answer has, or name a file.")
        return found


def whole_number(form: Form, name: str, most: int) -> int:
    """The count in a field. Raises FieldError."""
    text = form.text(name).strip()
    if not text.isdecimal() or len(text) > len(str(most)) or not 1 <= int(text) <= most:
        raise FieldError(name, f"Type a whole number from 1 to {most:,}.")
    return int(text)

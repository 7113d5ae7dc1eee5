"""The dialogs that create an agent, set a system prompt, and edit an agent's file."""

import asyncio
import math
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import tomlkit
from textual.binding import Binding, BindingType

from mellow.base.errors import UsageError
from mellow.base.jsontext import Json
from mellow.base.tomledit import edit_toml, editable_text, existing_key, replace_toml
from mellow.runtime.agents import Agent, AgentFile, create_agent, read_agent
from mellow.runtime.fields import is_model_name
from mellow.tui.pane import Pane
from mellow.views.lines import note
from mellow_widgets.form import Field, FieldError, Form, LongTextField, TextField


async def new_agent(pane: Pane, like: AgentFile | None) -> Agent:
    """Asks for a name, a model and a system prompt, and writes the agent's file."""

    async def create(form: Form) -> Agent:
        model = form.text("model").strip()
        if not is_model_name(model):
            raise FieldError("model", "Write it as provider/model, such as ollama/llama3.2.")
        parameters = _parameters_in(form, {})
        try:
            path = create_agent(pane.source.home.agents_folder, form.text("name").strip(), model)
        except UsageError as error:
            raise FieldError("name", str(error)) from None
        return _write_instructions(path, form.text("instructions"), parameters)

    fields = [
        TextField("name", "Name", help="It names the agent's file too."),
        TextField("model", "Model", like.model if like else "", placeholder="provider/model"),
        *_instruction_fields(like),
    ]
    about = pane.note_on_saving("Tools and requirements go in its file, which v opens afterwards.")
    return await pane.ask.form(Form("New agent", fields, about, "create"), create)


async def instruct(pane: Pane, agent: Agent) -> Agent:
    """Asks for the system prompt and the temperature. An agent's are saved in its file."""

    async def apply(form: Form) -> Agent:
        instructions = form.text("instructions")
        parameters = _parameters_in(form, agent.file.parameters)
        if agent.path:
            return _write_instructions(agent.path, instructions, parameters)
        changes = {"instructions": instructions, "parameters": parameters}
        return agent._replace(file=agent.file.model_copy(update=changes))

    where = f"Saved in {agent.path.name}." if agent.path else "Kept until the dashboard closes."
    about = note(f"{where} It applies from the next message on.")
    form = Form(f"System prompt of {agent.title}", _instruction_fields(agent.file), about, "apply")
    return await pane.ask.form(form, apply)


def _instruction_fields(file: AgentFile | None) -> list[Field]:
    instructions = file.instructions if file else ""
    temperature = file.parameters.get("temperature", "") if file else ""
    return [
        LongTextField("instructions", "System prompt", instructions, placeholder="none"),
        TextField(
            "temperature", "Temperature", str(temperature), placeholder="the model's default"
        ),
    ]


def _parameters_in(form: Form, before: Json) -> Json:
    """The parameters, with the form's temperature in place of any earlier one."""
    parameters = {name: value for name, value in before.items() if name != "temperature"}
    typed = form.text("temperature").strip().replace(",", ".")
    if not typed:
        return parameters
    with suppress(ValueError):
        temperature = int(typed) if typed.isdecimal() else float(typed)
        if 0 <= temperature < math.inf:
            return parameters | {"temperature": temperature}
    raise FieldError("temperature", "A temperature is a number from 0 up, such as 0.7.")


def _write_instructions(path: Path, instructions: str, parameters: Json) -> Agent:
    temperature = parameters.get("temperature")
    before = read_agent(path).file

    def change(file: Any) -> None:
        if instructions != before.instructions:
            file[existing_key("instructions", file)] = _toml_text(instructions)
        if temperature == before.parameters.get("temperature"):
            return
        table = file.setdefault(existing_key("parameters", file), tomlkit.inline_table())
        if temperature is None:
            del table["temperature"]
        else:
            table["temperature"] = temperature

    edit_toml(path, AgentFile, change)
    return read_agent(path)


def _toml_text(text: str) -> Any:
    # TOML drops a line break that follows the opening quotes.
    is_multiline = "\n" in text and not text.startswith("\n") and "\r" not in text
    return tomlkit.string(text, multiline=is_multiline)


class _FileForm(Form):
    """A file's text in an editor that fills the screen."""

    DEFAULT_CSS = """
    _FileForm .field > Bar { display: none; }
    _FileForm .field > Editor { height: 58vh; max-height: 58vh; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+s", "submit", show=False),
        Binding("ctrl+o", "leave_to_editor", show=False),
    ]

    def __init__(self, path: Path, text: str) -> None:
        self.field = LongTextField("text", "", text, help=str(path))
        self.field.editor.enter_submits = False
        self.field.editor.show_line_numbers = True
        self.wants_editor = False
        super().__init__(f"Agent {path.stem}", [self.field])

    def current_hints(self) -> list[tuple[str, str]]:
        return [("ctrl+s", "save"), ("ctrl+o", "open in $EDITOR")]

    def on_mount(self) -> None:
        self.call_later(self.field.editor.move_cursor, (0, 0))

    def action_leave_to_editor(self) -> None:
        self.wants_editor = True
        self.action_submit()


async def edit_file(pane: Pane, path: Path, *, in_editor: bool = False) -> Agent:
    """Has the user edit an agent's file. Text with an error in it is shown again, not saved."""
    opened = await asyncio.to_thread(editable_text, path)
    form = _FileForm(path, opened)

    async def save(form: _FileForm) -> Agent:
        editor = form.field.editor
        if form.wants_editor:
            form.wants_editor = False
            editor.load(await pane.ask.in_editor(editor.value, "agent.toml"))
        if editor.value != opened:
            if await asyncio.to_thread(editable_text, path) != opened:
                await pane.ask.confirm_or_cancel(
                    "Overwrite the file?", f"{path.name} has changed since you opened it."
                )
            replace_toml(path, AgentFile, editor.value)
            pane.show_status(f"Saved {path}", "good")
        return read_agent(path)

    if in_editor:
        form.action_leave_to_editor()
    return await pane.ask.form(form, save)

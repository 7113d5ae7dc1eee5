import pytest

from mellow.base.errors import UsageError
from mellow_widgets.dialogs import Option
from mellow_widgets.form import (
    CheckField,
    ChoiceField,
    FieldError,
    Form,
    LongTextField,
    PathField,
    TextField,
)


def ask(driver, question):
    """Starts an action that asks, and gives the list that its answer is put in."""
    answers = []

    async def action():
        answers.append(await question(driver.app.pane.ask))

    driver.app.pane.start_action(action)
    return answers


def order_form():
    fields = [
        TextField("name", "Name", help="Who it is for"),
        ChoiceField("size", "Size", ["small", "large"]),
        CheckField("gift", "Gift", False),
        LongTextField("note", "Note", "a\x1bb"),
    ]
    return Form("Order", fields)


async def read_order(form):
    if form.text("name") == "x":
        raise FieldError("name", "That is too short.")
    if form.text("name") == "xy":
        raise UsageError("Nobody has that name.")
    return [form.text("name"), form.text("size"), form.is_checked("gift"), form.text("note")]


async def test_a_form_shows_errors_in_place_and_keeps_its_text(dashboard):
    async with dashboard() as driver:
        answers = ask(driver, lambda ask: ask.form(order_form(), read_order))
        await driver.sees("Who it is for")
        await driver.press("x", "tab", "right", "down", "space", "tab", "ctrl+j", "c", "enter")
        await driver.sees("✗ That is too short.", "▸ Name")
        await driver.press("end", "y", "enter")
        await driver.sees("✗ Nobody has that name.")
        await driver.press("z", "enter")
        await driver.lacks("Order")
        assert answers == [["xyz", "large", True, "a\x1bb\nc"]]


async def test_tab_completes_a_path_and_lists_what_could_follow(dashboard, tmp_path):
    (tmp_path / "reports").mkdir()
    for name in ("first.har", "final.har"):
        (tmp_path / "reports" / name).touch()
    async with dashboard() as driver:
        answers = ask(driver, lambda ask: ask.path("Import"))
        await driver.sees("tab complete")
        await driver.paste(f"{tmp_path}/rep")
        await driver.press("tab", "tab")
        await driver.sees("final.har  first.har")
        await driver.press("enter")
        await driver.reads("No such file or directory")
        await driver.press("r", "tab", "enter")
        assert answers == [tmp_path / "reports" / "first.har"]


@pytest.mark.parametrize("text", ["/no/such/folder/a", "\x00", "~nobody-at-all/x"])
async def test_a_path_that_cannot_be_completed_is_left_alone(dashboard, text):
    async with dashboard():
        field = PathField("path", "File", text)
        before = field.text
        assert field.complete() == []
        assert field.text == before


async def test_a_click_outside_closes_a_dialog_unless_text_would_be_lost(dashboard):
    async with dashboard() as driver:
        ask(driver, lambda ask: ask.form(order_form(), read_order))
        await driver.sees("Order")
        await driver.press("x")
        await driver.pilot.click(offset=(0, 0))
        await driver.press("backspace")
        await driver.sees("Order")
        await driver.pilot.click(offset=(0, 0))
        await driver.lacks("Order")


async def test_a_small_menu_has_no_search_box_and_opens_on_the_current_value(dashboard):
    options = [Option(name, name) for name in ("red", "green", "blue")]
    async with dashboard() as driver:
        answers = ask(driver, lambda ask: ask.pick("Colour", options, current="green"))
        await driver.is_on("green")
        assert "Type to search" not in driver.screen
        await driver.choose("bl")
        assert answers == ["blue"]

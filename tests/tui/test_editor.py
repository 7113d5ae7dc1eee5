from textual.app import App

from mellow_widgets.editor import Editor
from tests.support.waiting import eventually


async def test_a_word_that_wraps_onto_a_new_last_line_stays_in_view():
    app, editor = App(), Editor()
    async with app.run_test(size=(30, 5)) as pilot:
        await app.mount(editor)
        editor.load(("word abcdefg hi " * 11)[:172])
        editor.focus()
        await eventually(lambda: editor.has_focus and editor.wrapped_document.height > 1)
        await pilot.pause()
        rows = editor.wrapped_document.height
        await pilot.press("Z")
        await eventually(lambda: editor.wrapped_document.height == rows + 1)
        await eventually(lambda: "Z" in editor.render_line(4).text)

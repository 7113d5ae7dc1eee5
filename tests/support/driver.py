"""Works the dashboard as a user does: by keys, and by reading the screen."""

import asyncio

from textual import events
from textual.keys import _character_to_key

from tests.support.waiting import eventually


class Driver:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def row(self):
        """The line that the first cursor is on."""
        return next((line for line in self.screen.split("\n") if "▸" in line), "")

    async def press(self, *keys):
        """In one burst, as keys come over a slow link. Returns once they have been handled."""
        self.type_ahead(*keys)
        await self._delivered()

    def type_ahead(self, *keys):
        for key in keys:
            character = key if len(key) == 1 else {"space": " ", "enter": "\r"}.get(key)
            name = _character_to_key(key) if len(key) == 1 else key
            self.app.post_message(events.Key(name, character))

    async def type(self, text, *then):
        await self.press(*text, *then)

    async def paste(self, text):
        self.app.post_message(events.Paste(text))
        await self._delivered()

    async def replace_text(self, text, *then):
        """In the field that is being edited."""
        await self.press("f7", "backspace")
        await self.paste(text)
        await self.press(*then)

    async def click_on(self, text):
        """Clicks where the text first stands on the screen."""
        await self.sees(text)
        y, line = next(pair for pair in enumerate(self.screen.split("\n")) if text in pair[1])
        await self.pilot.click(offset=(line.index(text), y))

    async def choose(self, query):
        await self.sees("enter choose")
        await self.type(query, "enter")

    async def answer(self, text):
        await self.sees("enter ok")
        await self.paste(text)
        await self.press("enter")

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts), texts)

    async def reads(self, text):
        """Like `sees`, for a sentence that may be wrapped."""
        await self.until(lambda: text in " ".join(self.screen.replace("│", " ").split()), text)

    async def lacks(self, *texts):
        await self.until(lambda: not any(text in self.screen for text in texts), texts)

    async def is_on(self, text):
        await self.until(lambda: text in self.row, text)

    async def sees_in_a_line(self, *texts):
        def lines():
            return [line for line in self.screen.split("\n") if all(t in line for t in texts)]

        return await self.until(lines, texts)

    async def has_its_answer(self, *texts):
        """In the Sandbox. Text shows while it streams, and Esc or quitting would still cancel."""
        await self.sees(*texts)
        await self.lacks("answering")

    async def has_quit(self):
        await self.until(lambda: not self.app.is_running, "the app to end")

    async def until(self, check, wanted="the condition"):
        def is_reached():
            result = check()
            assert result or self.app.is_running, f"The app ended before {wanted}."
            return result

        try:
            return await eventually(is_reached)
        except TimeoutError:
            raise AssertionError(f"Waited in vain for {wanted}:\n{self.screen}") from None

    async def still_picture(self):
        picture = None
        while picture != (picture := self._picture()):
            await asyncio.sleep(0.15)
            await self.pilot.pause()
        return picture

    def _picture(self):
        self.app.screen.refresh()  # Or what shows behind a dialog would depend on a cache.
        return self.app.export_screenshot(title="mellow")

    async def _delivered(self):
        reached = asyncio.Event()
        self.app.call_later(reached.set)
        await self.until(
            lambda: not self.app.is_running or (reached.is_set() and self.app.gate.is_idle)
        )

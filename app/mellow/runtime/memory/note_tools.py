"""The two tools of an agent that has `notes = true`."""

from mellow.errors import MellowError
from mellow.masking.restoring import Restorer
from mellow.runtime.memory.notes import Notes
from mellow.runtime.tools.functions import function_tool
from mellow.runtime.tools.tool import BadCall, Tool


def note_tools(notes: Notes, agent: str, restorer: Restorer) -> list[Tool]:
    # Both are async so that they stay on the loop's thread, which the masker belongs to.
    async def save_note(text: str) -> str:
        """Save a short note that you can recall in later conversations.

        Args:
            text: One fact, written so that it makes sense alone.
        """
        try:
            return f"Saved: {notes.save(agent, text)}"
        except MellowError as error:
            raise BadCall(str(error)) from None

    async def recall_notes(query: str = "") -> str:
        """Find notes that you saved earlier.

        Args:
            query: Words to look for. Leave it out to get the latest notes.
        """
        found = [f"- {text}" for text in await notes.recall(agent, query, restorer)]
        return "\n".join(found) or "No note was found."

    return [
        function_tool(save_note, approval="auto"),
        function_tool(recall_notes, approval="auto", read_only=True),
    ]

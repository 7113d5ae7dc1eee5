"""What the Python programs share: their task, their instructions and their one tool."""

import os
import sys
import urllib.request

URL = os.environ["SCRIPTED_URL"]
TASK = sys.argv[-1]
INSTRUCTIONS = os.environ.get("INSTRUCTIONS", "You manage a small shop.")
SUB_AGENTS = {"clerk": "You count what is on the shelves.", "auditor": "You check the books."}


def get_stock(sku: str) -> str:
    """Says how many units of an item are in stock.

    Args:
        sku: The item's code.
    """
    with urllib.request.urlopen(f"{URL}/stock/{sku}") as response:
        return response.read().decode()

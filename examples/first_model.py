"""Picks the model for the examples: the command line's, or else the first that Mellow finds."""

import asyncio
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mellow.base.errors import MellowError
from mellow.base.home import Home
from mellow.core import open_core


@contextmanager
def example(level: int = logging.INFO) -> Iterator[str]:
    """Turns logging on and gives `provider/model`. A failure ends the script with its message."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("mellow.plugins").setLevel(level)
    try:
        yield _given_model() if sys.argv[1:] else asyncio.run(_first_model())
    except MellowError as error:
        sys.exit(str(error))


def _given_model() -> str:
    provider, _, model = sys.argv[1].strip().partition("/")
    if not provider or not model or sys.argv[2:]:
        sys.exit(f"Usage: python {sys.argv[0]} [provider/model], such as ollama/llama3.2")
    return f"{provider}/{model}"


async def _first_model() -> str:
    async with open_core(Home.find()) as core:
        listings = await core.catalogue.listings()
    # Local models first, since they cost nothing.
    for listing in sorted(listings, key=lambda one: not one.provider.origin.is_local):
        for model in listing.models:
            if "embed" not in model:
                return f"{listing.provider.name}/{model}"
    raise MellowError(
        "No model was found. Start Ollama, llama.cpp or LM Studio, set a key such as "
        f"OPENAI_API_KEY, or add a provider to {core.settings.path}."
    )

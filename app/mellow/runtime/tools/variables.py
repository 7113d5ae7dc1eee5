"""Expands `${NAME}` in a tool's settings from the environment."""

import re
from collections.abc import Callable

from mellow.capture.masking import Masker
from mellow.runtime.tools.tool import BadCall

VARIABLE = re.compile(r"\$\{(\w+)\}")


def with_variables(template: str, masker: Masker, escape: Callable[[str], str] = str) -> str:
    """Fills in each `${NAME}`, and masks its value from then on. Raises BadCall if one is unset.

    Use it only on text from the agent's own file, never on what a model wrote.
    """

    def value(found: re.Match[str]) -> str:
        if secret := masker.read_variable(found[1]):
            return escape(secret)
        raise BadCall(f"The tool needs the environment variable {found[1]}, which is not set.")

    return VARIABLE.sub(value, template)

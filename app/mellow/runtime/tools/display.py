"""Converts a call's text for display, and puts secrets back into text that was masked."""

from typing import Any

from mellow.base import jsontext
from mellow.capture.masking import TOKEN, Masker, Restorer
from mellow.runtime.tools.tool import BadCall


def parse_for_display(text: str) -> Any:
    """Parses a JSON object or list. Anything else stays text, since "1.10" is not 1.1."""
    value = jsontext.parse(text)
    return value if isinstance(value, dict | list) else text


def unmask_secrets_of(original: str, text: str, masker: Masker) -> str:
    """Unmasks, in `text`, the secrets that `original` holds, and no others."""
    restorer = Restorer(masker, given=[original])
    secrets = {}
    for token in TOKEN.findall(text):
        if secret := restorer.look_up(token, only_given=True):
            secrets[token] = secret
    return restorer.as_written(text, secrets, masker.token(original))


def unmasked_edit(original: str, edited: str, masker: Masker) -> str:
    """Unmasks the user's edit of a call's arguments. Raises BadCall for a mask it cannot fill."""
    text = unmask_secrets_of(original, edited, masker)
    for token in TOKEN.findall(text):
        if token not in original:
            raise BadCall(f"{token} stands for nothing in this call. Write the value itself.")
    return text

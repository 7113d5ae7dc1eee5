"""Masks the secrets on the command line of a program that Mellow starts."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from mellow.capture.masking.masker import TOKEN, Masker
from mellow.capture.masking.names import is_secret_header
from mellow.capture.masking.values import is_distinctive, is_placeholder

# Words are joined by NULs, and a word that is a script holds spaces.
_CURL_PASSWORD = re.compile(
    r"\0(?:-[a-zA-Z]*?[uU]\0?|--(?:proxy-)?user[\0=])[^\0:]*+:([^\0]++)"
    r"| (?:-[a-zA-Z]*?[uU] *|--(?:proxy-)?user[ =]+)"
    r"(?:'[^\0:']*+:([^\0']++)|\"[^\0:\"]*+:([^\0\"]++)|[^\0\s:]*+:['\"]?([^\0\s'\";&|)]++))"
)


def masked_command(command: Sequence[str], masker: Masker) -> str:
    """The command as a masked shell line. It is masked by word, as quoting could split a secret."""
    pin_secrets(options_in(command), masker)
    words = _without_curl_passwords(command, masker)
    for name, value in options_in(command):
        # A secret too plain to be looked for everywhere is still hidden where it was given.
        if is_secret_header(name) and not is_placeholder(value):
            token = masker.token(value)
            hidden = {value: token, f"{name}={value}": f"{name}={token}"}
            words = [hidden.get(word, word) for word in words]
    return shlex.join(map(masker.text, words))


def _without_curl_passwords(command: Sequence[str], masker: Masker) -> list[str]:
    """The words with curl's `-u` passwords masked, however plain those are."""

    def masked(found: re.Match[str]) -> str:
        password = found[found.lastindex or 0]
        if is_placeholder(password) or "://" in found[0] or TOKEN.fullmatch(password):
            return found[0]
        return found[0].removesuffix(password) + masker.token(password)

    before, curl, after = "\0".join(command).partition("curl")
    return (before + curl + _CURL_PASSWORD.sub(masked, after)).split("\0")


def options_in(command: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each option or assignment in a command, with its value."""
    for word, following in zip(command, [*command[1:], ""], strict=True):
        name, has_value, value = word.partition("=")
        if has_value or (word.startswith("-") and not following.startswith("-")):
            yield name, value or following


def pin_secrets(settings: Iterable[tuple[str, str]], masker: Masker) -> None:
    """Keeps the secrets among a program's settings known, since it may echo them at any time."""
    for name, value in settings:
        secret = value.rpartition(" ")[2] if name.lower() == "authorization" else value
        if is_secret_header(name) and is_distinctive(secret) and not is_placeholder(secret):
            masker.known.pin(secret)

"""Removes from the doctor's report whatever identifies the user, the machine or the network."""

import getpass
import re
import socket
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mellow.base.addresses import is_loopback
from mellow.base.home import Home
from mellow.capture.masking import TOKEN
from mellow.capture.providers import PUBLIC_HOSTS
from mellow.doctor.check import Section

_URL = re.compile(
    r"(\w+://)(?:[^\s/@]*@)?"
    r"""(\[[^\]\s]*\]|[^\s/:,"`]*[^\s/:,"`.])(:\d+)?(/[^\s"`]*[^\s"`.,:])?"""
)
_USUAL_PATH = re.compile(r"(?:/(?:v\d\w*|api|openai|models|tags|health))*(?:\?\w+=\d+)?")
_PATH = re.compile(r"(?<![\w/:>.…-])~?/(?:[^\s/`]+/)+")
_ADDRESS = re.compile(r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\w)")
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+")


class Redactor:
    """Replaces hosts, paths, user names and email addresses with stand-ins.

    A private host gets the same number wherever it is named. Keys have been masked already.
    """

    def __init__(self, home: Home, hosts: Collection[str] = ()) -> None:
        self._numbers: dict[str, int] = {}
        self._folders = {str(home.data_folder): "<data>", str(home.config_folder): "<config>"}
        if home.data_folder == home.config_folder:
            self._folders[str(home.data_folder)] = "$MELLOW_HOME"
        self._folders.setdefault(str(Path.home()), "~")
        self._folders.pop("/", None)
        machine = socket.gethostname()
        self._hosts = {*hosts, machine, machine.partition(".")[0]} - {""}
        self._users = set[str]()
        with suppress(KeyError, OSError):  # A container's user may have no name.
            self._users = {getpass.getuser()}

    def section(self, section: Section) -> Section:
        checks = [replace(check, quoted=None).map_text(self.text) for check in section.checks]
        return Section(
            self._names(section.title), self.text(section.place), checks, section.is_done
        )

    def text(self, text: str) -> str:
        text = TOKEN.sub("<secret>", text)
        text = _URL.sub(self._url, text)
        for folder in sorted(self._folders, key=len, reverse=True):
            text = re.sub(rf"{re.escape(folder)}(?![\w-])", self._folders[folder], text)
        text = _PATH.sub("…/", text)
        text = _EMAIL.sub("<email>", text)
        text = _ADDRESS.sub(lambda found: self._host(found[0]), text)
        return self._names(text)

    def _names(self, text: str) -> str:
        for host in sorted(self._hosts, key=lambda host: (-len(host), host)):
            text = _whole_word(host).sub(lambda found: self._host(found[0]), text)
        for user in self._users:
            text = _whole_word(user).sub("<user>", text)
        return text

    def _url(self, found: re.Match[str]) -> str:
        scheme, host, port, path = found.groups("")
        shown = path if _USUAL_PATH.fullmatch(path) else "/…"
        return f"{scheme}{self._host(host)}{port}{shown}"

    def _host(self, given: str) -> str:
        host = given.strip("[]").lower()
        if host in PUBLIC_HOSTS or (is_loopback(host) and not host.endswith(".localhost")):
            return given
        number = self._numbers.setdefault(host, len(self._numbers) + 1)
        return f"<host-{number}>"


def _whole_word(word: str) -> re.Pattern[str]:
    """A pattern for a whole word. It skips stand-ins, in case a user is named `user`."""
    return re.compile(rf"(?<![^\W_])(?<!<){re.escape(word)}(?![^\W_])", re.I)

"""Finds passwords that a command in some text gives to a program, such as `mysql -p…`."""

import re
from collections.abc import Iterator
from functools import cache

from mellow.capture.masking.matches import SecretMatch
from mellow.capture.masking.rules.source import QUOTE, Source
from mellow.capture.masking.values import (
    is_distinctive,
    is_path_or_address,
    looks_chosen,
    looks_generated,
)

# What stands just before the password, by the program's name.
_BEFORE_THE_PASSWORD = {
    "curl ": r" -(?:[sSLk]*u|-user) ?(?:QUOTE)?(?:[^\s:\"'\\]*+:(?=[^\s\"'\\]))?",
    "mysql": r" -p",
    "mariadb": r" -p",
    "sshpass ": r" -p ?",
    "login ": r" -p ",
    " -u ": r" -p ",
    "mongo": r" -p ",
    "redis-cli ": r" -a ",
    "sqlcmd ": r" -P ?",
    "zip ": r" -P ",
    "ldap": r" -w ",
    "htpasswd ": r" -\w*b\w* (?:\S++ ){1,3}(?=\S++ *+(?:\n|\Z))",
    "smbclient ": r" -U (?:QUOTE)?[^\s%]++%",
    "sqlplus ": r" (?:QUOTE)?\w++/",
    "jdbc:oracle:": r":\w++/",
    "echo ": r" (?:(?:QUOTE)?\w++:(?=.*chpasswd))?(?=\S++ ?\| ?.*(?:-stdin|sudo -S|passwd))",
}
PROGRAM_HINTS = tuple(_BEFORE_THE_PASSWORD)

_REST_OF_COMMAND = re.compile(rb"(?:[^\n]{0,512}?[ \\] {1,16}\n){0,12}[^\n]{0,512}")
_PORTS = re.compile(r"[\w.$]*:\d+(?:/\w+)?")
_COOKIES = re.compile(rb" -(?:b|-cookie) (?:%s)?((?:[\w.-]++=[^\s\"'`\\;]*+(?:; ?)?)++)" % QUOTE)


def find_in_command(source: Source, at: int, program: str) -> Iterator[SecretMatch]:
    text = source.text
    command = _REST_OF_COMMAND.match(text, at)
    if not command or source.is_read(program, at):
        return
    source.mark_read(program, command.end())
    for option in _option(program).finditer(text, at, command.end()):
        if value := source.value_at(option.end()):
            password = value.text.removesuffix(":")
            if program in ("sqlplus ", "jdbc:oracle:"):
                password = password.rpartition("@")[0] or password
            end = value.end - len(value.text[len(password) :].encode())
            is_secret = (
                looks_generated(password) or is_distinctive(password) or looks_chosen(password)
            )
            # `-p` gives Docker a port, and `mkdir` a folder.
            is_other = _PORTS.fullmatch(password) or is_path_or_address(password)
            if is_secret and not is_other and not password.startswith("$"):
                yield SecretMatch(value.start, end, password)
    if program == "curl ":
        for cookies in _COOKIES.finditer(text, at, command.end()):
            if looks_generated(cookies[1].decode(errors="replace").replace(" ", "")):
                yield source.match_of(cookies, 1)


@cache
def _option(program: str) -> re.Pattern[bytes]:
    return re.compile(_BEFORE_THE_PASSWORD[program].encode().replace(b"QUOTE", QUOTE))

"""The checklist for a user whose request does not show in the log."""

from mellow.base.errors import MellowError
from mellow.base.home import Home
from mellow.base.settings import SettingsFile
from mellow.ingest.server.control import configured_url, find_server


async def why_no_records(home: Home, filter_text: str = "") -> list[tuple[str, str]]:
    """Each thing to check, and how it stands now. Commands stand between backticks."""
    return [
        ("Port", await _port(home)),
        ("Program", "`mellow run -- CMD` records a program unchanged, with no port to set."),
        ("Filter", _filter(filter_text)),
        ("Time range", _time_range(home)),
        ("Log", f"This is {home.log_file}. Another user or MELLOW_HOME has another log."),
    ]


async def _port(home: Home) -> str:
    try:
        server = await find_server(home)
    except MellowError as error:
        return str(error)
    env_hint = "`mellow env` prints the variables that point a program there."
    if server:
        return f"The server listens on {server.peer.url}. {env_hint}"
    has_port = SettingsFile(home.settings_file).current().server.port
    where = configured_url(home) if has_port else "a free port"
    return f"The server is not running. `mellow serve` starts it on {where}, and {env_hint}"


def _filter(text: str) -> str:
    if text:
        return f"Only records that match {text} are shown. Clear it to see the rest."
    return "None is in force here. In the table, one such as source:run hides other sources."


def _time_range(home: Home) -> str:
    days = SettingsFile(home.settings_file).current().log.retention
    kept = "for ever" if days is None else f"for {days:g} days (log.retention)"
    return f"Records are kept {kept}. In a filter, since: and until: hide those outside them."

"""All that a program needs in order to find the proxy and trust it.

It is quick to make, so that the program starts while the rest of Mellow is still being imported.
"""

import base64
import hmac
import json
import os
import shutil
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mellow.capture.network import ROOT_VARIABLES, users_roots
from mellow.home import Home
from mellow.intercept.authority import Authority

_SHIMS = Path(__file__).with_name("shims")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "MELLOW_PROXY")
_OF_THE_RUN = ("MELLOW_AUTHORITY", "MELLOW_TRACEPARENT", "MELLOW_HOME", "MELLOW_PASSED_ON")
_BACKLOG = 1024


@dataclass(frozen=True, slots=True)
class Entrance:
    listener: socket.socket
    credentials: str
    """Every user of the machine can reach the port. Only the program is told these."""
    authority: Authority
    folder: Path

    @property
    def url(self) -> str:
        return f"http://{self.credentials}@127.0.0.1:{self.listener.getsockname()[1]}"

    @property
    def authority_file(self) -> Path:
        return self.folder / "authority.pem"

    @property
    def roots_file(self) -> Path:
        return self.folder / "roots.pem"

    def admits(self, authorization: bytes) -> bool:
        given = authorization.strip().rpartition(b" ")[2]
        return hmac.compare_digest(given, base64.b64encode(self.credentials.encode()))

    def environment(self, users: Mapping[str, str]) -> dict[str, str]:
        """The user's environment as the program gets it."""
        preload = f"--require {json.dumps(str(_SHIMS / 'node.cjs'), ensure_ascii=False)}"
        return {
            **{name: value for name, value in users.items() if not _steers_past_us(name)},
            **dict.fromkeys(_PROXY_VARIABLES, self.url),
            **dict.fromkeys(ROOT_VARIABLES, str(self.roots_file)),
            "MELLOW_AUTHORITY": str(self.authority_file),
            "MELLOW_PASSED_ON": " ".join([*_PROXY_VARIABLES, *ROOT_VARIABLES, *_OF_THE_RUN]),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(_SHIMS), users.get("PYTHONPATH")])),
            "NODE_OPTIONS": " ".join(filter(None, [preload, users.get("NODE_OPTIONS")])),
        }


def _steers_past_us(name: str) -> bool:
    return name.lower() in ("no_proxy", "http_proxy", "https_proxy")


@contextmanager
def open_entrance(home: Home) -> Iterator[Entrance]:
    folder = home.run_folder() / f"program-{os.urandom(16).hex()}"
    folder.mkdir(mode=0o700)
    try:
        with socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG) as listener:
            authority = Authority(folder)
            entrance = Entrance(listener, f"mellow:{os.urandom(16).hex()}", authority, folder)
            entrance.authority_file.write_bytes(authority.certificate)
            entrance.roots_file.write_bytes(b"\n".join([*users_roots(), authority.certificate]))
            yield entrance
    finally:
        shutil.rmtree(folder, ignore_errors=True)

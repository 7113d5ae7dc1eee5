"""Runs as each Python under `mellow run` starts, for the clients that ignore proxy variables.

It is not a part of Mellow's package: it runs in the user's own Python, which may be an old one. It
imports nothing that the program does not, and changes a library only once that is imported.
"""

# pathlib is slow to import.
# ruff: noqa: PTH110, PTH118, PTH120, PTH123

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PROXY = os.environ.get("MELLOW_PROXY")
_AUTHORITY = os.environ.get("MELLOW_AUTHORITY", "")
_RUN_VARIABLES = {
    name: os.environ[name]
    for name in os.environ.get("MELLOW_PASSED_ON", "").split()
    if name in os.environ
}
# What a replay's guard shares with the shims. intercept/replay/guard.py says what is in it.
_GUARD = os.path.join(os.path.dirname(_AUTHORITY), "replay")
_MELLOWS_CERTIFICATE = f"Recorded by Mellow {os.path.dirname(_AUTHORITY)[-16:]}".encode()
_REQUEST_LINE = rb"\s*([A-Z-]{3,20}) (?:(\S+) HTTP/\d|(/\S*)\Z)"
_HOST = rb"(?i)\r\nhost: *([\w.:\[\]-]+)"


def _guard_has(name: str) -> bool:
    return os.path.exists(os.path.join(_GUARD, name))


def _tell_guard(name: str, text: str = "") -> None:
    if _guard_has("offline"):
        with open(os.path.join(_GUARD, name), "a", encoding="utf-8") as file:
            file.write(text)


def _proxy_parts() -> tuple[str, int]:
    """Its credentials and its port."""
    credentials, _, address = (_PROXY or "").partition("//")[2].partition("@")
    return credentials, int(address.rpartition(":")[2])


def _stop_http(connection: Any, data: Any) -> None:
    """Raises if these first bytes of a connection are HTTP that goes round the proxy."""
    import re
    from contextlib import suppress

    start = bytes(memoryview(data).cast("B")[:8192])
    line = re.match(_REQUEST_LINE, start)
    if not line or not _guard_has("offline"):
        return
    is_tls = hasattr(connection, "getpeercert")
    with suppress(ValueError):  # There has been no handshake yet.
        if is_tls and _MELLOWS_CERTIFICATE in (connection.getpeercert(True) or b""):
            return
    peer = connection.getpeername() if hasattr(connection, "getpeername") else ("unknown", 0)
    if not peer:  # One of a pair of sockets.
        return
    remark = "It came from Python."
    if isinstance(peer, tuple):
        is_local = peer[0] in ("127.0.0.1", "::1", "::ffff:127.0.0.1")
        if is_local and (peer[1] == _proxy_parts()[1] or _guard_has(f"own-{peer[1]}")):
            return
        host = f"[{peer[0]}]:{peer[1]}" if ":" in peer[0] else f"{peer[0]}:{peer[1]}"
    else:
        host = "localhost"
        remark = f"It came from Python, for the Unix socket {peer!r}."
    named = re.search(_HOST, start)
    if named:
        host = named[1].decode()
    method = line[1].decode()
    path = (line[2] or line[3]).partition(b"?")[0].decode("latin-1")
    if not path.startswith("/"):
        method = "CONNECT"
        path = "/"
    _tell_guard("escapes", f"{method} {'https' if is_tls else 'http'}://{host}{path} {remark}\n")
    raise ConnectionRefusedError("Mellow: a replay lets no HTTP request out.")


def _watch_first_write(kind: Any, *names: str) -> None:
    from weakref import WeakSet

    checked: WeakSet[Any] = WeakSet()

    def watched(write: Any, *, takes_many: bool) -> Any:
        def checking(connection: Any, data: Any, *given: Any, **named: Any) -> Any:
            if connection not in checked:
                if takes_many:
                    data = list(data)
                first = b"".join(data) if takes_many else data
                _stop_http(connection, first)
                if len(first):
                    checked.add(connection)
            return write(connection, data, *given, **named)

        return _like(write, checking)

    for name in names:
        setattr(kind, name, watched(getattr(kind, name), takes_many=name == "sendmsg"))


def _adjust_socket(socket: Any) -> None:
    if _guard_has("offline"):
        _watch_first_write(socket.socket, "send", "sendall", "sendmsg")


def _watch_tls(ssl: Any) -> None:
    _watch_first_write(ssl.SSLSocket, "send", "write")
    _watch_first_write(ssl.SSLObject, "write")

    def announced(wrap: Any) -> Any:
        def announcing(*given: Any, **named: Any) -> Any:
            _tell_guard(f"shim-{os.getpid()}")
            return wrap(*given, **named)

        return _like(wrap, announcing)

    ssl.SSLContext.wrap_socket = announced(ssl.SSLContext.wrap_socket)
    ssl.SSLContext.wrap_bio = announced(ssl.SSLContext.wrap_bio)


def _tunnelled(connect: Any) -> Any:
    """Makes a function that is like `socket.create_connection` connect through the proxy."""

    def create_connection(address: Any, *given: Any, **named: Any) -> Any:
        from base64 import b64encode

        credentials, proxy_port = _proxy_parts()
        host, port = address
        host = f"[{host.strip('[]')}]" if ":" in host else host.encode("idna").decode()
        tunnel = connect(("127.0.0.1", proxy_port), *given, **named)
        login = b64encode(credentials.encode()).decode()
        head = f"CONNECT {host}:{port} HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n"
        tunnel.sendall(f"{head}Mellow-Reply: none\r\n\r\n".encode())
        return tunnel

    return create_connection


def _are_own_roots(path: Any) -> bool:
    """Whether they are neither the run's nor certifi's."""
    if not path:
        return False
    folder, name = os.path.split(os.fsdecode(path))
    return folder != os.path.dirname(_AUTHORITY) and name != "cacert.pem"


def _takes_the_tunnel(connection: Any) -> bool:
    """Not with TLS settings of its own, which the proxy would not apply towards the server."""
    if (connection.host, connection.port) == ("127.0.0.1", _proxy_parts()[1]):
        return False
    settings = vars(connection)
    if any(map(settings.get, ("cert_file", "assert_fingerprint", "ca_cert_data", "ca_cert_dir"))):
        return False
    if _are_own_roots(settings.get("ca_certs")) or settings.get("cert_reqs") in (0, "CERT_NONE"):
        return False
    context = settings.get("_context") or settings.get("ssl_context")
    if context and (hasattr(context, "_mellow_is_custom") or not context.verify_mode):
        return False
    return os.path.exists(_AUTHORITY)  # Or the run is over.


def _adjust_http_client(client: Any) -> None:
    connect = client.HTTPConnection.connect

    def through_the_proxy(connection: Any) -> None:
        direct = connection._create_connection
        if direct is client.socket.create_connection and _takes_the_tunnel(connection):
            connection._create_connection = _tunnelled(direct)
        try:
            connect(connection)
        finally:
            connection._create_connection = direct

    client.HTTPConnection.connect = _like(connect, through_the_proxy)


def _adjust_urllib3(module: Any) -> None:
    direct = module.HTTPConnection._new_conn

    def _new_conn(connection: Any) -> Any:
        if not _takes_the_tunnel(connection):
            return direct(connection)
        connect = _tunnelled(module.connection.create_connection)
        address = (connection.host, connection.port)
        return connect(address, connection.timeout, socket_options=connection.socket_options)

    module.HTTPConnection._new_conn = _like(direct, _new_conn)


def _adjust_subprocess(subprocess: Any) -> None:
    """A child that is given an environment of its own, as MCP servers are, stays in the run."""
    start = subprocess.Popen.__init__

    def __init__(self: Any, *given: Any, **named: Any) -> None:
        own = named.get("env")
        if own is not None and "MELLOW_PROXY" not in map(os.fsdecode, own):
            named["env"] = _in_the_run(own)
        start(self, *given, **named)

    subprocess.Popen.__init__ = _like(start, __init__)


def _in_the_run(own: Any) -> dict[str, str]:
    import json

    shims = os.path.dirname(__file__)
    preload = f"--require {json.dumps(os.path.join(shims, 'node.cjs'), ensure_ascii=False)}"
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in own.items()}
    environment = {**_RUN_VARIABLES, **given}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [shims, given.get("PYTHONPATH")]))
    environment["NODE_OPTIONS"] = " ".join(filter(None, [preload, given.get("NODE_OPTIONS")]))
    return environment


def _adjust_ssl(ssl: Any) -> None:
    """A client that brings its own roots trusts the run's authority too."""
    from contextlib import suppress

    load = ssl.SSLContext.load_verify_locations

    def load_verify_locations(context: Any, *given: Any, **named: Any) -> None:
        load(context, *given, **named)
        file = given[0] if given else named.get("cafile")
        if any(given[1:]) or named.get("cadata") or _are_own_roots(file):
            context._mellow_is_custom = True
        with suppress(OSError):  # The run is over.
            load(context, _AUTHORITY)

    load_own = ssl.SSLContext.load_cert_chain

    def load_cert_chain(context: Any, *given: Any, **named: Any) -> None:
        load_own(context, *given, **named)
        context._mellow_is_custom = True

    ssl.SSLContext.load_verify_locations = load_verify_locations
    ssl.SSLContext.load_cert_chain = load_cert_chain
    if _guard_has("offline"):
        _watch_tls(ssl)


def _adjust_httpx(httpx: Any) -> None:
    def adjust(transport: Any) -> None:
        start = transport.__init__

        def __init__(self: Any, *given: Any, **named: Any) -> None:
            # A client certificate cannot pass through the proxy.
            if not any(map(named.get, ("proxy", "uds", "cert"))) and len(given) < 2:
                named["proxy"] = httpx.Proxy(_PROXY)
            start(self, *given, **named)

        transport.__init__ = _like(start, __init__)

    adjust(httpx.HTTPTransport)
    adjust(httpx.AsyncHTTPTransport)


def _adjust_aiohttp(aiohttp: Any) -> None:
    send = aiohttp.ClientSession._request

    def _request(session: Any, *given: Any, **named: Any) -> Any:
        has_proxy = named.get("proxy") or getattr(session, "_default_proxy", None)
        # Other connectors lead to Unix sockets or SOCKS proxies.
        if not has_proxy and type(session.connector) is aiohttp.TCPConnector:
            named["proxy"] = _PROXY
        return send(session, *given, **named)

    aiohttp.ClientSession._request = _like(send, _request)


def _like(original: Any, replacement: Any) -> Any:
    """Some SDKs read a signature to learn what their library can do."""
    from functools import update_wrapper

    return update_wrapper(replacement, original)


_ADJUSTMENTS = {
    "socket": _adjust_socket,
    "ssl": _adjust_ssl,
    "subprocess": _adjust_subprocess,
    "http.client": _adjust_http_client,
    "urllib3.connection": _adjust_urllib3,
    "httpx": _adjust_httpx,
    "httpx2": _adjust_httpx,
    "aiohttp": _adjust_aiohttp,
}


class _Finder:
    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _ADJUSTMENTS or name in self._asking:
            return None
        from importlib.util import find_spec

        self._asking.add(name)
        try:
            spec: Any = None if name in sys.modules else find_spec(name)
        finally:
            self._asking.discard(name)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__name__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _adjust(name, module)


def _adjust(name: str, module: Any) -> None:
    try:
        _ADJUSTMENTS[name](module)
    except AttributeError:
        print(f"mellow: this {name} is unknown, so calls may be missed.", file=sys.stderr)


def _give_way() -> None:
    """Python imports only one sitecustomize, so the user's own is imported in this one's place."""
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        sys.modules[__name__] = this
        if error.name != __name__:
            raise


if _PROXY:
    sys.meta_path.insert(0, _Finder())
    for _name in _ADJUSTMENTS.keys() & sys.modules.keys():
        _adjust(_name, sys.modules[_name])
_give_way()

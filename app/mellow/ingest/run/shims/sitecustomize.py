"""Runs as each Python under `mellow run` starts, for the clients that ignore proxy variables.

It runs in the user's own Python, which may be an old one and lack Mellow. It imports nothing that
the program does not, and changes a library only once that is imported. The pytest plugin imports it
as an ordinary module, and turns the patches on for one test at a time.
"""

# pathlib is slow to import.
# ruff: noqa: PTH110, PTH118, PTH120, PTH123

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# `configure` sets these.
_PROXY = ""
_AUTHORITY = ""
_RUN_VARIABLES: dict[str, str] = {}
_GUARD = ""
_MELLOWS_CERTIFICATE = b""
_set_attribute: Any = setattr

_REQUEST_LINE = rb"\s*([A-Z-]{3,20}) (?:(\S+) HTTP/\d|(/\S*)\Z)"
_HOST = rb"(?i)\r\nhost: *([\w.:\[\]-]+)"


def configure(environment: Any, set_attribute: Any = setattr) -> None:
    """Read the run's variables. Every patch is made by calling `set_attribute`."""
    global _PROXY, _AUTHORITY, _RUN_VARIABLES, _GUARD, _MELLOWS_CERTIFICATE, _set_attribute
    _PROXY = environment["MELLOW_PROXY"]
    _AUTHORITY = environment.get("MELLOW_AUTHORITY", "")
    passed_on = environment.get("MELLOW_PASSED_ON", "").split()
    _RUN_VARIABLES = {name: environment[name] for name in passed_on if name in environment}
    # What a replay's guard shares with the shims. ingest/run/offline/guard.py says what is in it.
    _GUARD = os.path.join(os.path.dirname(_AUTHORITY), "replay")
    _MELLOWS_CERTIFICATE = f"Recorded by Mellow {os.path.dirname(_AUTHORITY)[-16:]}".encode()
    _set_attribute = set_attribute


def replace(owner: Any, name: str, replacement: Any) -> None:
    """Patch a function. The replacement gets the original's signature, which some SDKs inspect."""
    from functools import update_wrapper

    _set_attribute(owner, name, update_wrapper(replacement, getattr(owner, name)))


def _has_guard_file(name: str) -> bool:
    return os.path.exists(os.path.join(_GUARD, name))


def _write_guard_file(name: str, text: str = "") -> None:
    if _has_guard_file("offline"):
        with open(os.path.join(_GUARD, name), "a", encoding="utf-8") as file:
            file.write(text)


def _proxy_parts() -> tuple[str, int]:
    """The proxy's credentials and its port."""
    credentials, _, address = _PROXY.partition("//")[2].partition("@")
    return credentials, int(address.rpartition(":")[2])


def _stop_http(connection: Any, data: Any) -> None:
    """Raises if these first bytes of a connection are HTTP that goes round the proxy."""
    import re
    from contextlib import suppress

    start = bytes(memoryview(data).cast("B")[:8192])
    line = re.match(_REQUEST_LINE, start)
    if not line or not _has_guard_file("offline"):
        return
    is_tls = hasattr(connection, "getpeercert")
    with suppress(ValueError):  # There has been no handshake yet.
        if is_tls and _MELLOWS_CERTIFICATE in (connection.getpeercert(True) or b""):
            return
    peer: Any = ("unknown", 0)
    if hasattr(connection, "getpeername"):
        peer = connection.getpeername()
    if not peer:  # One of a pair of sockets.
        return
    remark = "It came from Python."
    if isinstance(peer, tuple):
        is_local = peer[0] in ("127.0.0.1", "::1", "::ffff:127.0.0.1")
        if is_local and (peer[1] == _proxy_parts()[1] or _has_guard_file(f"own-{peer[1]}")):
            return
        host = f"[{peer[0]}]:{peer[1]}" if ":" in peer[0] else f"{peer[0]}:{peer[1]}"
    else:
        host = "localhost"
        remark = f"It came from Python, for the Unix socket {peer!r}."
    host_header = re.search(_HOST, start)
    if host_header:
        host = host_header[1].decode()
    method = line[1].decode()
    path = (line[2] or line[3]).partition(b"?")[0].decode("latin-1")
    if not path.startswith("/"):
        method = "CONNECT"
        path = "/"
    scheme = "https" if is_tls else "http"
    _write_guard_file("escapes", f"{method} {scheme}://{host}{path} {remark}\n")
    raise ConnectionRefusedError("Mellow: a replay lets no HTTP request out.")


def _watch_first_write(socket_class: Any, *names: str) -> None:
    """Patch these methods to check the first bytes that each connection writes."""
    from weakref import WeakSet

    checked: WeakSet[Any] = WeakSet()

    def watched(write: Any, *, takes_many: bool) -> Any:
        def checking(connection: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
            if connection not in checked:
                first = data
                if takes_many:
                    data = list(data)
                    first = b"".join(data)
                _stop_http(connection, first)
                if len(first):
                    checked.add(connection)
            return write(connection, data, *args, **kwargs)

        return checking

    for name in names:
        write = getattr(socket_class, name)
        replace(socket_class, name, watched(write, takes_many=name == "sendmsg"))


def note_own_server(server: Any) -> None:
    """Let the guard know that the program listens on this socket."""
    address = server.getsockname()
    if isinstance(address, tuple):
        _write_guard_file(f"own-{address[1]}")


def _patch_socket(socket: Any) -> None:
    if not _has_guard_file("offline"):
        return
    _watch_first_write(socket.socket, "send", "sendall", "sendmsg")
    original = socket.socket.listen

    def listen(server: Any, *args: Any) -> None:
        original(server, *args)
        note_own_server(server)

    replace(socket.socket, "listen", listen)


def _watch_tls(ssl: Any) -> None:
    """Check what is written inside TLS, and let the guard know that this process does so."""
    _watch_first_write(ssl.SSLSocket, "send", "write")
    _watch_first_write(ssl.SSLObject, "write")

    def announced(wrap: Any) -> Any:
        def announcing(*args: Any, **kwargs: Any) -> Any:
            _write_guard_file(f"shim-{os.getpid()}")
            return wrap(*args, **kwargs)

        return announcing

    replace(ssl.SSLContext, "wrap_socket", announced(ssl.SSLContext.wrap_socket))
    replace(ssl.SSLContext, "wrap_bio", announced(ssl.SSLContext.wrap_bio))


def _tunnelled(connect: Any) -> Any:
    """Makes a function that is like `socket.create_connection` connect through the proxy."""

    def create_connection(address: Any, *args: Any, **kwargs: Any) -> Any:
        from base64 import b64encode

        credentials, proxy_port = _proxy_parts()
        host, port = address
        host = f"[{host.strip('[]')}]" if ":" in host else host.encode("idna").decode()
        tunnel = connect(("127.0.0.1", proxy_port), *args, **kwargs)
        login = b64encode(credentials.encode()).decode()
        head = f"CONNECT {host}:{port} HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n"
        tunnel.sendall(f"{head}Mellow-Reply: none\r\n\r\n".encode())
        return tunnel

    return create_connection


def _is_custom_ca_file(path: Any) -> bool:
    """Whether a file of root certificates is neither the run's nor certifi's."""
    if not path:
        return False
    folder, name = os.path.split(os.fsdecode(path))
    return folder != os.path.dirname(_AUTHORITY) and name != "cacert.pem"


def should_tunnel(connection: Any) -> bool:
    """Whether to send a connection through the proxy.

    Not if it has TLS settings of its own, which the proxy would not apply towards the server.
    """
    if (connection.host, connection.port) == ("127.0.0.1", _proxy_parts()[1]):
        return False
    settings = vars(connection)
    if any(map(settings.get, ("cert_file", "assert_fingerprint", "ca_cert_data", "ca_cert_dir"))):
        return False
    if _is_custom_ca_file(settings.get("ca_certs")) or settings.get("cert_reqs") in (
        0,
        "CERT_NONE",
    ):
        return False
    context = settings.get("_context") or settings.get("ssl_context")
    if context and (hasattr(context, "_mellow_is_custom") or not context.verify_mode):
        return False
    return os.path.exists(_AUTHORITY)  # It is removed when the run ends.


def _patch_http_client(client: Any) -> None:
    connect = client.HTTPConnection.connect

    def through_the_proxy(connection: Any) -> None:
        direct = connection._create_connection
        if direct is client.socket.create_connection and should_tunnel(connection):
            connection._create_connection = _tunnelled(direct)
        try:
            connect(connection)
        finally:
            connection._create_connection = direct

    replace(client.HTTPConnection, "connect", through_the_proxy)


def _patch_urllib3(module: Any) -> None:
    direct = module.HTTPConnection._new_conn

    def _new_conn(connection: Any) -> Any:
        if not should_tunnel(connection):
            return direct(connection)
        connect = _tunnelled(module.connection.create_connection)
        address = (connection.host, connection.port)
        return connect(address, connection.timeout, socket_options=connection.socket_options)

    replace(module.HTTPConnection, "_new_conn", _new_conn)


def _patch_subprocess(subprocess: Any) -> None:
    """Keep a child in the run even if it gets an environment of its own, as MCP servers do."""
    original = subprocess.Popen.__init__

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        env = kwargs.get("env")
        if env is not None and "MELLOW_PROXY" not in map(os.fsdecode, env):
            kwargs["env"] = with_run_variables(env)
        original(self, *args, **kwargs)

    replace(subprocess.Popen, "__init__", __init__)


def with_run_variables(env: Any) -> dict[str, str]:
    import json

    shims = os.path.dirname(__file__)
    preload = f"--require {json.dumps(os.path.join(shims, 'node.cjs'), ensure_ascii=False)}"
    environment = dict(_RUN_VARIABLES)
    environment.update((os.fsdecode(name), os.fsdecode(value)) for name, value in env.items())
    python_path = [shims, environment.get("PYTHONPATH")]
    node_options = [preload, environment.get("NODE_OPTIONS")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, python_path))
    environment["NODE_OPTIONS"] = " ".join(filter(None, node_options))
    return environment


def _patch_ssl(ssl: Any) -> None:
    """Make a client that brings its own root certificates trust the run's authority too."""
    from contextlib import suppress

    load = ssl.SSLContext.load_verify_locations

    def load_verify_locations(context: Any, *args: Any, **kwargs: Any) -> None:
        load(context, *args, **kwargs)
        file = args[0] if args else kwargs.get("cafile")
        if any(args[1:]) or kwargs.get("cadata") or _is_custom_ca_file(file):
            context._mellow_is_custom = True
        with suppress(OSError):  # The run is over.
            load(context, _AUTHORITY)

    load_chain = ssl.SSLContext.load_cert_chain

    def load_cert_chain(context: Any, *args: Any, **kwargs: Any) -> None:
        load_chain(context, *args, **kwargs)
        context._mellow_is_custom = True

    replace(ssl.SSLContext, "load_verify_locations", load_verify_locations)
    replace(ssl.SSLContext, "load_cert_chain", load_cert_chain)
    if _has_guard_file("offline"):
        _watch_tls(ssl)


def _patch_httpx(httpx: Any) -> None:
    def patch_transport(transport: Any) -> None:
        original = transport.__init__

        def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
            # A client certificate cannot pass through the proxy.
            if not any(map(kwargs.get, ("proxy", "uds", "cert"))) and len(args) < 2:
                kwargs["proxy"] = httpx.Proxy(_PROXY)
            original(self, *args, **kwargs)

        replace(transport, "__init__", __init__)

    patch_transport(httpx.HTTPTransport)
    patch_transport(httpx.AsyncHTTPTransport)


def _patch_aiohttp(aiohttp: Any) -> None:
    send = aiohttp.ClientSession._request

    def _request(session: Any, *args: Any, **kwargs: Any) -> Any:
        has_proxy = kwargs.get("proxy") or getattr(session, "_default_proxy", None)
        # Other connectors lead to Unix sockets or SOCKS proxies.
        if not has_proxy and type(session.connector) is aiohttp.TCPConnector:
            kwargs["proxy"] = _PROXY
        return send(session, *args, **kwargs)

    replace(aiohttp.ClientSession, "_request", _request)


PATCHES = {
    "socket": _patch_socket,
    "ssl": _patch_ssl,
    "subprocess": _patch_subprocess,
    "http.client": _patch_http_client,
    "urllib3.connection": _patch_urllib3,
    "httpx": _patch_httpx,
    "httpx2": _patch_httpx,
    "aiohttp": _patch_aiohttp,
}


class _Finder:
    """An import hook that gives each module in `PATCHES` a `_Loader`."""

    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in PATCHES or name in self._finding or name in sys.modules:
            return None
        from importlib.util import find_spec

        self._finding.add(name)
        try:
            spec: Any = find_spec(name)
        finally:
            self._finding.discard(name)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)
        return spec


class _Loader:
    """Loads a module with its real loader, and then patches it."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__name__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _patch(name, module)


def _patch(name: str, module: Any) -> None:
    try:
        PATCHES[name](module)
    except AttributeError:
        print(f"mellow: this {name} is unknown, so calls may be missed.", file=sys.stderr)


def install() -> object:
    """Patch the libraries that are loaded, and return the import hook that patches the rest."""
    finder = _Finder()
    sys.meta_path.insert(0, finder)
    for name in PATCHES:
        if sys.modules.get(name):
            _patch(name, sys.modules[name])
    return finder


def _import_users_sitecustomize() -> None:
    """Import the user's own sitecustomize, since Python itself imports only the first."""
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        sys.modules[__name__] = this
        if error.name != __name__:
            raise


if __name__ == "sitecustomize":
    if os.environ.get("MELLOW_PROXY"):
        configure(os.environ)
        install()
    _import_users_sitecustomize()

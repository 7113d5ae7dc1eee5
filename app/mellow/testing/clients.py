"""Sends the requests of pytest's own process through the proxy, for as long as one test runs.

It uses the shim of `mellow run`, with one difference: a client outlives a test here. So each
request is redirected as it is sent, and nothing about the proxy is left in a client.
"""

import os
import socket
import ssl
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any
from weakref import WeakSet

from mellow.ingest.run.shims import sitecustomize as shim

_SHIMS_PATCHES = dict(shim.PATCHES)
_PROXY_SETTINGS = ("no_proxy", "http_proxy", "https_proxy")
_EXTENDED = ("PYTHONPATH", "NODE_OPTIONS")
_trusting: WeakSet[ssl.SSLContext] = WeakSet()


@contextmanager
def redirected(variables: Mapping[str, str]) -> Iterator[None]:
    """Patches the HTTP clients. `variables` are those that `mellow run` would give a program."""
    with ExitStack() as undo:
        _Redirection(variables, undo).start()
        yield


class _Redirection:
    """The patches of one test. `undo` takes them off again."""

    def __init__(self, variables: Mapping[str, str], undo: ExitStack) -> None:
        self._variables = variables
        self._proxy = variables["MELLOW_PROXY"]
        self._authority = variables["MELLOW_AUTHORITY"]
        self._undo = undo
        self._is_on = True

    def start(self) -> None:
        self._undo.callback(setattr, self, "_is_on", False)
        shim.configure(self._variables, self._patch)
        shim.PATCHES |= {
            "ssl": self._patch_ssl,
            "subprocess": self._patch_subprocess,
            "http.client": self._patch_http_client,
            "httpx": self._patch_httpx,
            "httpx2": self._patch_httpx,
            "urllib.request": self._bypass_users_proxy,
            "requests.utils": self._bypass_users_proxy,
            "websockets.asyncio.client": self._patch_websockets,
            "websockets.sync.client": self._patch_websockets,
        }
        self._undo.callback(_remove_import_hook, shim.install())
        _note_own_servers()
        self._set_inherited_variables()

    def _patch(self, owner: Any, name: str, replacement: Callable[..., Any]) -> None:
        """Sets an attribute for now. Later, a patch that someone kept acts as the original."""
        original = getattr(owner, name)
        own = vars(owner).get(name)

        @wraps(replacement)
        def switch(*args: Any, **kwargs: Any) -> Any:
            if self._is_on:
                return replacement(*args, **kwargs)
            return original(*args, **kwargs)

        def restore() -> None:
            if vars(owner).get(name) is not switch:  # Another patch lies over this one.
                return
            if own is None:
                delattr(owner, name)
            else:
                setattr(owner, name, own)

        setattr(owner, name, switch)
        self._undo.callback(restore)

    def _for_a_child(self, environment: Mapping[Any, Any]) -> dict[str, str]:
        given = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
        kept = {
            name: value
            for name, value in given.items()
            if name in _EXTENDED or not (name in self._variables or name.lower() in _PROXY_SETTINGS)
        }
        return shim.with_run_variables(kept)

    def _set_inherited_variables(self) -> None:
        """Sets the variables for native code and for children, such as those of `os.system`."""
        wanted = self._for_a_child(os.environ)
        for name in {*wanted, *os.environ}:
            if wanted.get(name) != os.environ.get(name):
                self._undo.callback(_put_back, name)
                _put(name, wanted.get(name))
        # Mellow's own agents read this one at each request.
        before = os.environ.get("MELLOW_PROXY")
        os.environ["MELLOW_PROXY"] = self._proxy
        if before is None:
            self._undo.callback(os.environ.pop, "MELLOW_PROXY", None)
        else:
            self._undo.callback(os.environ.update, MELLOW_PROXY=before)

    def _patch_subprocess(self, subprocess: Any) -> None:
        original = subprocess.Popen.__init__

        def __init__(process: Any, *args: Any, **kwargs: Any) -> None:
            given = kwargs.get("env")
            kwargs["env"] = self._for_a_child(os.environ if given is None else given)
            original(process, *args, **kwargs)

        shim.replace(subprocess.Popen, "__init__", __init__)

    def _patch_ssl(self, module: Any) -> None:
        """Makes a context trust the proxy when it is used, since it may be older than the test."""
        load = module.SSLContext.load_verify_locations
        _SHIMS_PATCHES["ssl"](module)

        def trusting(wrap: Any) -> Any:
            def wrap_trusting(context: Any, *args: Any, **kwargs: Any) -> Any:
                if context not in _trusting and context.protocol != ssl.PROTOCOL_TLS_SERVER:
                    load(context, self._authority)
                    _trusting.add(context)
                return wrap(context, *args, **kwargs)

            return wrap_trusting

        for name in ("wrap_socket", "wrap_bio"):
            shim.replace(module.SSLContext, name, trusting(getattr(module.SSLContext, name)))

    def _patch_http_client(self, client: Any) -> None:
        """Patches http.client, and so urllib3. No connection lasts into or beyond the test."""
        _SHIMS_PATCHES["http.client"](client)
        original = client.HTTPConnection.putrequest
        proxy_port = int(self._proxy.rpartition(":")[2])
        used: WeakSet[Any] = WeakSet()

        def putrequest(connection: Any, *args: Any, **kwargs: Any) -> Any:
            if shim.should_tunnel(connection):
                used.add(connection)
                if _peer_port(connection.sock) not in (None, proxy_port):
                    connection.close()
            return original(connection, *args, **kwargs)

        def close_tunnels() -> None:
            for connection in list(used):
                if _peer_port(connection.sock) == proxy_port:
                    connection.close()

        shim.replace(client.HTTPConnection, "putrequest", putrequest)
        self._undo.callback(close_tunnels)

    def _bypass_users_proxy(self, module: Any) -> None:
        """Makes a client skip the user's proxy. Mellow's proxy uses it, as under `mellow run`."""
        shim.replace(module, "proxy_bypass", lambda *_, **__: True)

    def _patch_websockets(self, module: Any) -> None:
        if hasattr(module, "get_proxy"):  # Since version 15.
            shim.replace(module, "get_proxy", lambda _: self._proxy)

    def _patch_httpx(self, httpx: Any) -> None:
        def patch(transport: Any, name: str) -> None:
            original = getattr(transport, name)

            def handle(own: Any, request: Any) -> Any:
                if getattr(getattr(own, "_pool", None), "_uds", None):
                    return original(own, request)
                # A transport for each request belongs to no event loop, and needs no closing.
                through_proxy = transport(
                    proxy=httpx.Proxy(self._proxy),
                    verify=_context_trusting(self._authority),
                    limits=httpx.Limits(max_keepalive_connections=0),
                )
                return original(through_proxy, request)

            shim.replace(transport, name, handle)

        patch(httpx.HTTPTransport, "handle_request")
        patch(httpx.AsyncHTTPTransport, "handle_async_request")


@cache
def _context_trusting(authority: str) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=authority)


def _remove_import_hook(finder: Any) -> None:
    with suppress(ValueError):
        sys.meta_path.remove(finder)


def _note_own_servers() -> None:
    """Tells the guard of the servers that were started in this process before the test."""
    descriptors = []
    with suppress(OSError):
        descriptors = list(Path("/dev/fd").iterdir())
    for descriptor in descriptors:
        with suppress(OSError, ValueError):
            if descriptor.is_socket():
                _note_if_listening(int(descriptor.name))


def _note_if_listening(descriptor: int) -> None:
    was_blocking = os.get_blocking(descriptor)
    found = socket.socket(fileno=descriptor)
    try:
        if _peer_port(found) is None and found.type == socket.SOCK_STREAM:
            shim.note_own_server(found)
    finally:
        found.detach()
        # With a default timeout, Python makes each socket that it wraps non-blocking.
        os.set_blocking(descriptor, was_blocking)


def _peer_port(connection: Any) -> int | None:
    with suppress(OSError, AttributeError):
        peer = connection.getpeername()
        if isinstance(peer, tuple):
            return int(peer[1])
    return None


def _put(name: str, value: str | None) -> None:
    """Sets a variable of the process, and leaves `os.environ` as it is."""
    if value is None:
        os.unsetenv(name)
    else:
        os.putenv(name, value)


def _put_back(name: str) -> None:
    _put(name, os.environ.get(name))

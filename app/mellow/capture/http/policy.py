"""How Mellow reaches a server: through which proxy, trusting which certificates, on what socket.

Every connection to a server is opened here, so that what was recorded can always be sent again.
"""

import asyncio
import base64
import os
import re
import select
import socket
import ssl
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote, urlsplit

from mellow.base.addresses import Origin
from mellow.capture.http.response_parser import Dropped, NotHttp, ResponseParser
from mellow.capture.open_files import outside_reserve

CONNECT_SECONDS = 10
ROOT_VARIABLES = (
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "PIP_CERT", "HTTPLIB2_CA_CERTS", "DENO_CERT",
)  # fmt: skip

_PROXY_PORTS = {"http": 80, "https": 443} | dict.fromkeys(
    ("socks", "socks4", "socks4a", "socks5", "socks5h"), 1080
)
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):([0-9]+)")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_NEXT_ADDRESS_SECONDS = 0.25
_KEEPALIVE_SECONDS = 30
# macOS has another name for it.
_TCP_KEEPIDLE: int = getattr(socket, "TCP_KEEPIDLE", None) or vars(socket)["TCP_KEEPALIVE"]


class ProxyFailure(ConnectionError):
    """The proxy is at fault, and not the server. The text says how, and holds no password."""


@dataclass(frozen=True, slots=True)
class Proxy:
    """An HTTP or SOCKS proxy from the user's environment."""

    scheme: str
    host: str
    port: int
    source: str
    """The variable that names it."""
    user: str = field(repr=False)
    password: str = field(repr=False)

    @property
    def is_socks(self) -> bool:
        return self.scheme.startswith("socks")

    @property
    def headers(self) -> list[tuple[str, str]]:
        if not self.user:
            return []
        return [("Proxy-Authorization", basic_credentials(self.user, self.password))]

    def forwards(self, origin: Origin) -> bool:
        """Whether requests go to the proxy itself, naming their whole URL, with no tunnel."""
        return origin.scheme == "http" and not self.is_socks

    def __str__(self) -> str:
        address = Origin(self.scheme, self.host, self.port).host_and_port
        return f"the proxy {self.scheme}://{address} (from {self.source})"


def basic_credentials(user: str, password: str) -> str:
    """The value of a header for Basic authentication."""
    pair = f"{user}:{password}".encode("utf-8", "surrogateescape")
    return f"Basic {base64.b64encode(pair).decode()}"


def proxy_for(origin: Origin) -> Proxy | None:
    """The user's proxy for a server. Raises ProxyFailure if it is unusable, and never skips it."""
    # It is slow to import, and `mellow run` needs this module before its program starts.
    from urllib.request import getproxies, proxy_bypass

    if origin.is_local:
        return None
    proxies = {name: value.strip() for name, value in getproxies().items()}
    kind = origin.scheme if proxies.get(origin.scheme) else "all"
    if not proxies.get(kind):
        return None
    exempt = proxies.get("no", "").lower().replace(",", " ").split()
    if any(_matches(entry, origin) for entry in exempt):
        return None
    if not exempt and proxy_bypass(origin.host):  # The exceptions in macOS's settings.
        return None
    variables = [name for name in (f"{kind}_proxy", f"{kind.upper()}_PROXY") if name in os.environ]
    return _parse_proxy(proxies[kind], variables[0] if variables else "the system's settings")


def proxy_for_own_request(origin: Origin) -> Proxy | None:
    """The proxy for a request of Mellow's own.

    Under `mellow run` that is always the run's proxy, so that a replay can answer the request.
    `mellow run` passes its address to the program in MELLOW_PROXY, which is not for users to set.
    """
    if url := os.environ.get("MELLOW_PROXY"):
        return _parse_proxy(url, "MELLOW_PROXY")
    return proxy_for(origin)


def _matches(entry: str, origin: Origin) -> bool:
    """Whether an entry of no_proxy covers the server."""
    if entry == "*":
        return True
    scheme, _, host = entry.rpartition("://")
    if scheme not in ("", "all", origin.scheme):
        return False
    host = host.rstrip("/")
    if with_port := _HOST_AND_PORT.fullmatch(host):
        if with_port[2] != str(origin.port):
            return False
        host = with_port[1]
    try:
        address = ip_address(origin.host)
    except ValueError:
        domain = host.lstrip("*").strip(".")
        return f".{origin.host.rstrip('.')}".endswith(f".{domain}")
    try:
        return address in ip_network(host.replace("[", "").replace("]", ""), strict=False)
    except ValueError:
        return host.endswith(".*") and origin.host.startswith(host.removesuffix("*"))


def _parse_proxy(value: str, source: str) -> Proxy:
    with suppress(ValueError):
        url = urlsplit(value if "://" in value else f"http://{value}")
        host = url.hostname or ""
        # An unescaped / or # in a password would make the user's name the host.
        is_whole = "@" not in url.path + url.query + url.fragment
        if url.scheme in _PROXY_PORTS and re.fullmatch(r"[\w.:%-]+", host) and is_whole:
            user = unquote(url.username or "", errors="surrogateescape")
            password = unquote(url.password or "", errors="surrogateescape")
            port = url.port or _PROXY_PORTS[url.scheme]
            return Proxy(url.scheme, host, port, source, user, password)
    raise ProxyFailure(
        f"{source} does not name a proxy that Mellow can use. Write http://HOST:PORT or "
        "socks5://HOST:PORT, with any password percent-encoded, or unset it."
    )


def users_roots() -> list[bytes]:
    """The certificates of the system and of each file or folder that a variable names."""
    system = ssl.get_default_verify_paths().cafile or _bundled_roots()
    return _certificates_in([system, *_named_roots()])


async def tls_context(*, verify: bool = True, protocol: str = "http/1.1") -> ssl.SSLContext:
    """A context that trusts the user's roots. They are slow to load, so it is made once."""
    if not verify:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return context
    loading = _start_loading(asyncio.get_running_loop(), _named_roots(), protocol)
    return await asyncio.shield(loading)


@lru_cache(maxsize=2)
def _start_loading(
    loop: asyncio.AbstractEventLoop, places: tuple[str, ...], protocol: str
) -> asyncio.Future[ssl.SSLContext]:
    """Calls that start together share one load."""
    return loop.run_in_executor(None, _context_trusting, places, protocol)


def _context_trusting(places: tuple[str, ...], protocol: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols([protocol])
    if not ssl.get_default_verify_paths().cafile:
        context.load_verify_locations(_bundled_roots())
    for certificate in _certificates_in(places):
        with suppress(ssl.SSLError, ValueError):  # One damaged root must not cost the others.
            context.load_verify_locations(cadata=certificate.decode("ascii"))
    return context


def _named_roots() -> tuple[str, ...]:
    named = [os.environ.get(name, "") for name in ROOT_VARIABLES]
    named += os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)
    return tuple(dict.fromkeys(filter(None, named)))


def _bundled_roots() -> str:
    import certifi

    return certifi.where()


def _certificates_in(places: Iterable[str]) -> list[bytes]:
    """The PEM certificates in these files and folders, without any private key."""
    files: list[Path] = []
    for place in map(Path, dict.fromkeys(places)):
        with suppress(OSError):
            files += sorted(place.iterdir()) if place.is_dir() else [place]
    found: list[bytes] = []
    for file in files:
        with suppress(OSError):
            found += _CERTIFICATE.findall(file.read_bytes())
    return list(dict.fromkeys(found))


async def connect(
    origin: Origin,
    proxy: Proxy | None,
    protocol: asyncio.Protocol,
    *,
    tunnel: bool,
    timeout: float | None = None,
) -> asyncio.Transport:
    """Connects the protocol to the server, without TLS.

    Without `tunnel`, an HTTP proxy is itself the other end.
    """
    try:
        async with asyncio.timeout(timeout or CONNECT_SECONDS):
            if proxy is None:
                return await _attach(await _open_socket(origin.host, origin.port), protocol)
            if proxy.is_socks:
                return await _attach(await _open_socks_socket(proxy, origin), protocol)
            if tunnel:
                return await _open_tunnel(proxy, origin, protocol)
            return await _reach_proxy(proxy, protocol)
    except OSError as error:
        if proxy is None or isinstance(error, ProxyFailure):
            raise
        raise ProxyFailure(_proxy_problem(proxy, error)) from error


async def start_tls(
    transport: asyncio.Transport, protocol: asyncio.Protocol, host: str, context: ssl.SSLContext
) -> asyncio.Transport:
    """Starts TLS on a connection, and returns the transport that replaces the given one."""
    if transport.is_closing():
        raise Dropped
    async with asyncio.timeout(CONNECT_SECONDS):
        loop = asyncio.get_running_loop()
        secure = await loop.start_tls(transport, protocol, context, server_hostname=host)
    if secure is None:
        raise Dropped
    return secure


def is_quiet(transport: asyncio.Transport) -> bool:
    """Whether an idle connection is still usable. This sees a close before the loop does."""
    if transport.is_closing():
        return False
    poll = select.poll()
    poll.register(transport.get_extra_info("socket").fileno(), select.POLLIN)
    return not poll.poll(0)


async def _attach(connected: socket.socket, protocol: asyncio.Protocol) -> asyncio.Transport:
    loop = asyncio.get_running_loop()
    transport, _ = await loop.create_connection(lambda: protocol, sock=connected)
    return transport


async def _open_socket(host: str, port: int) -> socket.socket:
    import aiohappyeyeballs

    def new_socket(address: Any) -> socket.socket:
        return _prepared(socket.socket(*address[:3]))

    addresses = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return await aiohappyeyeballs.start_connection(
        addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS, socket_factory=new_socket
    )


def _prepared(upstream: socket.socket) -> socket.socket:
    """Turns on TCP keepalive, since a NAT forgets a connection while a model thinks."""
    outside_reserve(upstream)
    upstream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    upstream.setsockopt(socket.IPPROTO_TCP, _TCP_KEEPIDLE, _KEEPALIVE_SECONDS)
    upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _KEEPALIVE_SECONDS)
    return upstream


async def _open_socks_socket(proxy: Proxy, origin: Origin) -> socket.socket:
    from python_socks import ProxyError, ProxyType
    from python_socks.async_.asyncio import Proxy as SocksClient

    version = ProxyType.SOCKS4 if "4" in proxy.scheme else ProxyType.SOCKS5
    host = origin.host
    if proxy.scheme in ("socks4", "socks5"):
        # curl and requests resolve the name here, and httpx leaves it to the proxy. Serve both.
        with suppress(socket.gaierror):
            found = await asyncio.get_running_loop().getaddrinfo(
                host, origin.port, family=socket.AF_INET, type=socket.SOCK_STREAM
            )
            host = str(found[0][4][0])
    client = SocksClient(
        version, proxy.host, proxy.port, proxy.user or None, proxy.password or None, rdns=True
    )
    try:
        return _prepared(await client.connect(host, origin.port))
    except ProxyError as error:
        raise ProxyFailure(f"{proxy} did not connect to it: {str(error).rstrip('.')}.") from None


async def _reach_proxy(proxy: Proxy, protocol: asyncio.Protocol) -> asyncio.Transport:
    context = await tls_context() if proxy.scheme == "https" else None
    transport, _ = await asyncio.get_running_loop().create_connection(
        lambda: protocol,
        sock=await _open_socket(proxy.host, proxy.port),
        ssl=context,
        server_hostname=proxy.host if context else None,
    )
    return transport


async def _open_tunnel(
    proxy: Proxy, origin: Origin, protocol: asyncio.Protocol
) -> asyncio.Transport:
    target = origin.host_and_port
    if not target.isascii():
        target = f"{origin.host.encode('idna').decode()}:{origin.port}"
    headers = "".join(f"{name}: {value}\r\n" for name, value in [("Host", target), *proxy.headers])
    opener = _TunnelOpener(protocol)
    transport = await _reach_proxy(proxy, opener)
    try:
        if not transport.is_closing():
            transport.write(f"CONNECT {target} HTTP/1.1\r\n{headers}\r\n".encode())
        await opener.done.wait()
        if opener.error:
            raise opener.error
        if not opener.is_open:
            status = opener.response.status
            advice = " Check its user name and password." if status == 407 else ""
            raise ProxyFailure(f"{proxy} did not connect to it: HTTP {status}.{advice}")
    except BaseException:
        transport.abort()
        raise
    return transport


class _TunnelOpener(asyncio.Protocol):
    """Reads a proxy's response to CONNECT, then hands the connection to another protocol."""

    _transport: asyncio.Transport

    def __init__(self, successor: asyncio.Protocol) -> None:
        self.response = ResponseParser("CONNECT")
        self.error: Exception | None = None
        self.done = asyncio.Event()
        self._successor = successor

    @property
    def is_open(self) -> bool:
        return 200 <= self.response.status < 300

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self.response.feed(data)
        except NotHttp as error:
            self.connection_lost(error)
        if self.is_open:
            self._transport.set_protocol(self._successor)
            self._successor.connection_made(self._transport)
            if self.response.after_head:
                self._successor.data_received(self.response.after_head)
        if self.response.status:
            self.done.set()

    def connection_lost(self, error: Exception | None) -> None:
        if not self.response.status:
            self.error = self.error or error or Dropped()
        self.done.set()


def _proxy_problem(proxy: Proxy, error: OSError) -> str:
    if isinstance(error.__cause__, OSError):  # The SOCKS library wraps it.
        error = error.__cause__
    if isinstance(error, ConnectionRefusedError):
        return f"nothing is listening at {proxy}. Start it, or correct the variable."
    if isinstance(error, TimeoutError):
        return f"{proxy} did not answer in time."
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the certificate of {proxy} is not trusted. Name its issuer in SSL_CERT_FILE."
    if isinstance(error, NotHttp | Dropped):
        return f"{proxy} did not answer as an HTTP proxy does. Check its scheme and port."
    return f"{proxy} cannot be reached: {error.strerror or type(error).__name__}."

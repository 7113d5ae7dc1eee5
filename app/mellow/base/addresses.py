"""Takes URLs apart: their origin, their request target, and whether a host is local."""

import re
from functools import lru_cache
from ipaddress import IPv6Address, ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    """The scheme, host and port of a URL."""

    scheme: str
    host: str
    port: int

    @property
    def host_and_port(self) -> str:
        if ":" in self.host:
            return f"[{self.host}]:{self.port}"
        return f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        """The host, with the port unless it is the scheme's default."""
        return self.host_and_port.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    @property
    def is_local(self) -> bool:
        return is_loopback(self.host)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


@lru_cache(maxsize=256)
def origin_of(url: str) -> Origin:
    """Returns a URL's origin. Raises ValueError unless it is http or https, with a host."""
    parts = urlsplit(url)
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
        raise ValueError("a URL starts with http:// or https:// and a host")
    return Origin(parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme])


@lru_cache(maxsize=256)
def with_scheme(typed: str) -> str:
    """A typed address as a URL. Without a scheme, a public name gets https and any other http."""
    host = re.match(r"([\w.-]+|\[[\w:]+\])(:\d+)?(?=$|[/?])", typed)
    if host is None:
        return typed
    is_public_name = re.fullmatch(r"[\w.-]+\.[A-Za-z]+(:443)?", host[0])
    return f"{'https' if is_public_name else 'http'}://{typed}"


def path_of(url: str) -> str:
    """The path, without the query."""
    return urlsplit(url).path or "/"


def target_of(url: str) -> str:
    """The path and query."""
    parts = urlsplit(url)
    path = parts.path or "/"
    return f"{path}?{parts.query}" if parts.query else path


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    """Whether the host name or address means this machine. Names are not looked up."""
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return address.is_loopback or address.is_unspecified

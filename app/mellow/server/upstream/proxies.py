"""Which of the user's own proxies, if any, leads to a server."""

import base64
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address, ip_network
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from mellow.addresses import Origin


@lru_cache(maxsize=64)
def proxy_for(origin: Origin) -> str | None:
    if origin.is_local or proxy_bypass(origin.authority):
        return None
    proxies = getproxies()
    proxy = proxies.get(origin.scheme) or proxies.get("all")
    if not proxy or any(_is_in(origin.host, one) for one in proxies.get("no", "").split(",")):
        return None
    url = proxy if "://" in proxy else f"http://{proxy}"
    if not url.lower().startswith(("http://", "https://")):
        # Going round it could send traffic where the user does not want it seen.
        raise ConnectionError("Mellow cannot use a SOCKS proxy. Name an HTTP one in https_proxy.")
    return url


def credentials_in(url: str, name: str) -> list[tuple[str, str]]:
    """The header for the URL's user and password, if it has them."""
    if not (parts := urlsplit(url)).username:
        return []
    credentials = unquote(f"{parts.username}:{parts.password or ''}").encode()
    return [(name, f"Basic {base64.b64encode(credentials).decode()}")]


def _is_in(host: str, network: str) -> bool:
    with suppress(ValueError):
        return ip_address(host) in ip_network(network.strip(), strict=False)
    return False

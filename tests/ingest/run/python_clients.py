"""Asks each URL on the command line with every client, and names the client in the query."""

import asyncio
import http.client
import os
import ssl
import subprocess
import sys
from urllib.parse import urlsplit
from urllib.request import urlopen

import aiohttp
import httpx
import httpx2
import requests
import urllib3


async def with_aiohttp(url):
    async with aiohttp.ClientSession() as session, session.get(url) as response:
        return await response.text()


async def with_async_transport(url):
    async with httpx2.AsyncClient(transport=httpx2.AsyncHTTPTransport()) as client:
        return (await client.get(url)).text


def with_http_client(url):
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    connection = kind(parts.netloc)
    connection.request("GET", f"{parts.path}?{parts.query}")
    return connection.getresponse().read().decode()


def without_proxies(url):
    session = requests.Session()
    session.trust_env = False
    return session.get(url).text


def in_a_bare_child(url):
    script = f"import urllib.request as u; print(u.urlopen({url!r}).read().decode(), end='')"
    return subprocess.check_output([sys.executable, "-c", script], env={}, text=True)


def own_roots():
    return ssl.create_default_context(cafile=os.environ["OWN_ROOTS"])


CLIENTS = {
    "urllib": lambda url: urlopen(url).read().decode(),
    "requests": lambda url: requests.get(url).text,
    "requests-own-roots": lambda url: requests.get(url, verify=os.environ["OWN_ROOTS"]).text,
    "requests-no-env": without_proxies,
    "http.client": with_http_client,
    "urllib3": lambda url: urllib3.PoolManager().request("GET", url).data.decode(),
    "bare-child": in_a_bare_child,
    "httpx": lambda url: httpx.get(url).text,
    "httpx2": lambda url: httpx2.get(url).text,
    "httpx-no-env": lambda url: httpx.get(url, trust_env=False, verify=own_roots()).text,
    "transport": lambda url: httpx.Client(transport=httpx.HTTPTransport(retries=1)).get(url).text,
    "async-transport": lambda url: asyncio.run(with_async_transport(url)),
    "aiohttp": lambda url: asyncio.run(with_aiohttp(url)),
}

for base in sys.argv[1:]:
    for name, get in CLIENTS.items():
        print(get(url := f"{base}/?by={name}"), url)

"""Sets the demo up in a temporary home, with a shop API for its agent to call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web

from mellow.base.home import Home
from mellow.tui.demo.scripted_model import MODEL, scripted_model_app

_STOCK = {"AB-100": 42, "AB-200": 7, "ZZ-7": 12, "xs-1": 3}

_SETTINGS = """\
discover = false

[server]
port = 0

[providers.demo]
api = "openai"
base_url = "{model_url}/v1"
"""

_AGENT = """\
model = "demo/{model}"
instructions = "You answer questions about stock."

[[tools]]
name = "get_stock"
description = "Units in stock for a SKU"
url = "{shop_url}/stock?sku={{sku}}"
parameters.sku = {{ type = "string" }}
"""


async def stock(request: web.Request) -> web.Response:
    """The shop's one route. The demo's bug: a SKU in lower case gets 0 units and a warning."""
    sku = request.query.get("sku", "")
    warning = {} if sku in _STOCK else {"X-Warning": "unknown sku, defaulted to 0"}
    return web.json_response({"sku": sku, "units": _STOCK.get(sku, 0)}, headers=warning)


def shop_app() -> web.Application:
    app = web.Application()
    app.router.add_get("/stock", stock)
    return app


@asynccontextmanager
async def demo_home(pause: float = 0.08) -> AsyncIterator[Home]:
    """Starts the shop and the scripted model, and gives a home that is set up to use them."""
    async with (
        _on_loopback(shop_app()) as shop_url,
        _on_loopback(scripted_model_app(pause)) as model_url,
    ):
        with TemporaryDirectory(prefix="mellow-demo-") as folder:
            home = Home.at(Path(folder))
            home.settings_file.write_text(_SETTINGS.format(model_url=model_url))
            home.agents_folder.mkdir()
            agent = _AGENT.format(model=MODEL, shop_url=shop_url)
            (home.agents_folder / "shop.toml").write_text(agent)
            yield home


@asynccontextmanager
async def _on_loopback(app: web.Application) -> AsyncIterator[str]:
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()

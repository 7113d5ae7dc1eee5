"""Sets the demo up in a temporary home, with a shop API for its agent to call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web

from mellow.base.home import Home
from mellow.tui.demo.scripted_model import MODEL, scripted_model_app

REQUIREMENTS_FILE = "good.toml"
_STOCK = {
    "AB-100": 42, "AB-200": 7, "CD-13": 9, "CD-31": 5, "EF-5": 20, "ZZ-7": 12, "xs-1": 3, "xs-2": 8,
}  # fmt: skip
_PRICES = {"AB-100": 12, "AB-200": 20, "CD-13": 11, "CD-31": 25, "EF-5": 9, "ZZ-7": 14, "xs-1": 4}
_ORDERS = {"7": ["AB-100", "ZZ-7", "CD-31", "AB-200", "EF-5", "xs-1"]}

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

_TILL_AGENT = """\
model = "demo/{model}"
instructions = "You add up what an order costs."

[[tools]]
name = "get_order"
description = "The SKUs in an order"
url = "{shop_url}/order?id={{id}}"
parameters.id = {{ type = "string" }}

[[tools]]
name = "get_price"
description = "A SKU's price in dollars"
url = "{shop_url}/price?sku={{sku}}"
parameters.sku = {{ type = "string" }}
"""

_REQUIREMENTS = """\
[[requirements]]
text = "Finds the product"
matches = 'There are \\d+ units'
"""


async def _stock(request: web.Request) -> web.Response:
    """The first story's bug: a SKU in lower case gets 0 units and a warning."""
    sku = request.query.get("sku", "")
    warning = {} if sku in _STOCK else {"X-Warning": "unknown sku, defaulted to 0"}
    return web.json_response({"sku": sku, "units": _STOCK.get(sku, 0)}, headers=warning)


async def _order(request: web.Request) -> web.Response:
    number = request.query.get("id", "")
    if number not in _ORDERS:
        return web.json_response({"error": "no such order"}, status=404)
    return web.json_response({"id": number, "items": _ORDERS[number]})


async def _price(request: web.Request) -> web.Response:
    sku = request.query.get("sku", "")
    if sku not in _PRICES:
        return web.json_response({"error": "no such SKU"}, status=404)
    return web.json_response({"dollars": _PRICES[sku]})


SHOP_ROUTES = (web.get("/stock", _stock), web.get("/order", _order), web.get("/price", _price))


def shop_app() -> web.Application:
    app = web.Application()
    app.add_routes(SHOP_ROUTES)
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
            for name, agent in (("shop", _AGENT), ("till", _TILL_AGENT)):
                text = agent.format(model=MODEL, shop_url=shop_url)
                (home.agents_folder / f"{name}.toml").write_text(text)
            home.settings_file.with_name(REQUIREMENTS_FILE).write_text(_REQUIREMENTS)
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

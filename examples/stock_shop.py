"""A shop, a webhook and a scripted model for the guides: `python examples/stock_shop.py [PORT]`."""

import sys

from aiohttp import web

from mellow.tui.demo.scripted_model import scripted_model_app
from mellow.tui.demo.setup import SHOP_ROUTES


async def webhook(request):
    return web.Response(text="ok")


app = scripted_model_app(pause=0)
app.add_routes(SHOP_ROUTES)
app.router.add_post("/webhook", webhook)
port = int(sys.argv[1]) if sys.argv[1:] else 8001
ready = f"The shop and a scripted model are at http://127.0.0.1:{port}"
web.run_app(app, host="127.0.0.1", port=port, print=lambda _: print(ready))

"""The shop for stock_agent.py, and a scripted model: `python examples/stock_shop.py [PORT]`."""

import sys

from aiohttp import web

from mellow.tui.demo.scripted_model import scripted_model_app
from mellow.tui.demo.setup import stock

app = scripted_model_app(pause=0)
app.router.add_get("/stock", stock)
port = int(sys.argv[1]) if sys.argv[1:] else 8001
ready = f"The shop and a scripted model are at http://127.0.0.1:{port}"
web.run_app(app, host="127.0.0.1", port=port, print=lambda _: print(ready))

"""The example agent, run unchanged beside its shop."""

import sys
from contextlib import asynccontextmanager

from aiohttp.test_utils import TestServer

from mellow.tui.demo.setup import shop_app
from tests.support.command import mellow
from tests.support.paths import ROOT

AGENT = (sys.executable, ROOT / "examples" / "stock_agent.py")


@asynccontextmanager
async def stock_world(monkeypatch, model_url, model):
    async with TestServer(shop_app()) as shop:
        monkeypatch.setenv("SHOP_URL", f"http://127.0.0.1:{shop.port}")
        monkeypatch.setenv("OPENAI_BASE_URL", model_url)
        monkeypatch.setenv("MODEL", model)
        yield


async def assert_the_warning_is_under_its_tool_call():
    lines = (await mellow("trace", "last")).out.splitlines()
    at = next(n for n, line in enumerate(lines) if "x-warning: unknown sku" in line)
    model, tool, request = lines[at - 3 : at]
    assert "→ get_stock(" in model
    assert 'get_stock(sku="ab-100") → {' in tool
    assert "GET /stock?sku=ab-100" in request
    assert model.index("─") < tool.index("─") < request.index("─")

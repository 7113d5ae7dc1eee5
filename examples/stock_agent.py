"""An agent that knows nothing of Mellow, and wrongly says that a product is out of stock.

docs/guide/walkthrough.md debugs it, with stock_shop.py as its shop and its model. For a real
model, set OPENAI_BASE_URL and MODEL.
"""

import json
import os
import sys
from urllib.parse import urlencode
from urllib.request import urlopen

from openai import OpenAI

MODEL = os.environ.get("MODEL", "scripted-model")
SHOP_URL = os.environ.get("SHOP_URL", "http://127.0.0.1:8001")
MOST_TURNS = 5

GET_STOCK = {
    "name": "get_stock",
    "description": "Units in stock for a SKU",
    "parameters": {
        "type": "object",
        "properties": {"sku": {"type": "string"}},
        "required": ["sku"],
    },
}
# A tiny model calls tools only after it has seen one worked example.
EXAMPLE_CALL = {"name": "get_stock", "arguments": '{"sku":"zz-7"}'}
EXAMPLE = [
    {"role": "user", "content": "How many of SKU zz-7 are in stock?"},
    {
        "role": "assistant",
        "tool_calls": [{"id": "ex1", "type": "function", "function": EXAMPLE_CALL}],
    },
    {"role": "tool", "tool_call_id": "ex1", "content": '{"sku":"zz-7","units":12}'},
    {"role": "assistant", "content": "There are 12 units of zz-7 in stock."},
]


def get_stock(sku):
    with urlopen(f"{SHOP_URL}/stock?{urlencode({'sku': sku})}") as response:
        return response.read().decode()


def answer(question):
    client = OpenAI()
    messages = [*EXAMPLE, {"role": "user", "content": question}]
    for _ in range(MOST_TURNS):
        completion = client.chat.completions.create(
            model=MODEL,
            messages=messages,
            tools=[{"type": "function", "function": GET_STOCK}],
            temperature=0,
            max_tokens=200,
        )
        said = completion.choices[0].message
        if not said.tool_calls:
            return said.content
        messages.append(said)
        for call in said.tool_calls:
            result = get_stock(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    sys.exit(f"No answer after {MOST_TURNS} turns.")


if __name__ == "__main__":
    print(answer(" ".join(sys.argv[1:]) or "How many of SKU ab-100 are in stock?"))

"""A tool loop on Bedrock. The first argument is `converse` or `converse_stream`."""

import json
import sys

import boto3
from shop import INSTRUCTIONS, SPANS, TASK, URL, get_stock, start_exporting_spans

if SPANS:
    from opentelemetry.instrumentation.botocore import BotocoreInstrumentor

    start_exporting_spans()
    BotocoreInstrumentor().instrument()

client = boto3.client("bedrock-runtime", region_name="us-east-1", endpoint_url=URL)
schema = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
messages = [{"role": "user", "content": [{"text": TASK}]}]
request = {
    "modelId": "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "system": [{"text": INSTRUCTIONS}],
    "messages": messages,
    "toolConfig": {"tools": [{"toolSpec": {"name": "get_stock", "inputSchema": {"json": schema}}}]},
}


def converse():
    return client.converse(**request)["output"]["message"]["content"]


def converse_stream():
    """The scripted model sends each block in one delta."""
    blocks = []
    for event in client.converse_stream(**request)["stream"]:
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        if "contentBlockStart" in event:
            blocks.append(event["contentBlockStart"]["start"])
        elif "toolUse" in delta:
            blocks[-1]["toolUse"]["input"] = json.loads(delta["toolUse"]["input"])
        elif "text" in delta:
            blocks.append(delta)
    return blocks


def result_of(use):
    result = {"toolUseId": use["toolUseId"]}
    try:
        result["content"] = [{"text": get_stock(**use["input"])}]
    except OSError as error:
        result.update(content=[{"text": str(error)}], status="error")
    return {"toolResult": result}


ask = {"converse": converse, "converse_stream": converse_stream}[sys.argv[1]]
while True:
    blocks = ask()
    results = [result_of(block["toolUse"]) for block in blocks if "toolUse" in block]
    if not results:
        break
    messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
print(blocks[0]["text"])

"""What the Python programs share: their task, instructions, tool and exporter of spans."""

import os
import sys
import urllib.request

URL = os.environ["SCRIPTED_URL"]
MODEL_URL = os.environ.get("MODEL_URL", URL)
SPANS = os.environ.get("SPANS")
TASK = sys.argv[-1]
INSTRUCTIONS = os.environ.get("INSTRUCTIONS", "You manage a small shop.")
SUB_AGENTS = {"clerk": "You count what is on the shelves.", "auditor": "You check the books."}


def get_stock(sku: str) -> str:
    """Says how many units of an item are in stock.

    Args:
        sku: The item's code.
    """
    with urllib.request.urlopen(f"{URL}/stock/{sku}") as response:
        return response.read().decode()


def start_exporting_spans():
    """SPANS=each sends every span as it ends. Otherwise they go in batches."""
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor

    processor = SimpleSpanProcessor if SPANS == "each" else BatchSpanProcessor
    provider = TracerProvider()
    provider.add_span_processor(processor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)

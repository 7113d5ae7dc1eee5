"""Sends two spans, for an agent and its tool call, to the endpoint in the OTEL_* variables."""

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("shop")

with tracer.start_as_current_span("shop agent"), tracer.start_as_current_span("get_stock") as span:
    span.set_attribute("gen_ai.operation.name", "execute_tool")
    span.set_attribute("gen_ai.tool.name", "get_stock")
    span.set_attribute("gen_ai.tool.call.arguments", '{"sku": "AB-100"}')
    span.set_attribute("gen_ai.tool.call.result", "42")
provider.shutdown()

"""Turns traffic and steps into masked records, and announces them on the event bus.

A producer starts an `Exchange` (HTTP) or a `Step` (anything else) from `capture.Capture`. `events/`
is the bus, `masking/` takes secrets out, `linking/` infers traces, `providers/` knows the model
servers, and `http/` is how Mellow reaches any server.
"""

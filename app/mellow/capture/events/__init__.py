"""The event bus, and the bridge that joins the buses of several processes."""

"""The relay's connections to servers. A stream passes through them without waking a task."""

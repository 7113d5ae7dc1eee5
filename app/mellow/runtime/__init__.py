"""Runs Mellow's own agents: the loop of model calls and tools, requirements and memory.

`agents.py` reads an agent's file, `runtime.Runtime` runs it, and `events.py` is what a run reports.
"""

"""The pytest plugin. pytest loads `plugin.py`, and `proxy_process.py` runs beside it."""

"""Files and wire formats that hold records: JSONL exports, CSV, Markdown, HAR and OTLP.

Other packages call `export.py`, `importing.py` and `verify.py`. `otlp/` receives and forwards
spans.
"""

"""Each rule takes a case and yields findings. `diagnosis.py` gives their order."""

"""The rules that recognise a secret. `finder.py` lists them, each with its hints."""

"""What every other package builds on: records, settings, paths, errors, text, JSON and TOML.

Start at `records.py`. Every module here is public.
"""

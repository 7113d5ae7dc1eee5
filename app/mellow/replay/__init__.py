"""The ways to try a change.

`pingmate/` edits and resends one request, `breakpoints/` holds live traffic, and `fork/` continues
a run from one of its steps. Offline replay of a whole program is in `mellow.ingest.run.offline`.
"""

"""The log: one hash-chained SQLite file that several processes append to.

`write.recorder.Recorder` writes what the bus announces, and `read.reader.LogReader` reads it back
by a filter from `filters/`. `retention/` deletes old records, and `migrations.py` upgrades old
logs.
"""

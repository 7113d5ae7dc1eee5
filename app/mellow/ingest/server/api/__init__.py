"""Mellow's own routes: agents and their runs, the log, the live log and the schema."""

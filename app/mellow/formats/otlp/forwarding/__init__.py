"""Sends the log's records on to a collector."""

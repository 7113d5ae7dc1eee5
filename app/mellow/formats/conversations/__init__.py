"""Reads conversations that were saved as files: transcripts, and coding agents' own logs."""

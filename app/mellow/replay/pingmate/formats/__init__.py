"""Requests as other tools write them: curl commands, Python and .http files."""

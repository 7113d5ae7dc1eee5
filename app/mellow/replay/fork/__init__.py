"""Continues a recorded run from one of its steps, with something changed."""

"""Rules that read a trace and say where to look."""

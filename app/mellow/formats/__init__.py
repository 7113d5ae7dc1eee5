"""Evidence: verifying the log, exporting it, and reading exports."""

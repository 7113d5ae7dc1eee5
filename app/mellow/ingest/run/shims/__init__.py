"""What `mellow run` loads into a Python or Node program."""

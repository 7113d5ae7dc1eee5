"""`mellow run --replay`: answers a program from a recording."""

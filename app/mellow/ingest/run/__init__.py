"""`mellow run`: a forward proxy that records one program."""

"""What Mellow works out from the log.

Its public face is four packages: `traces`, `diff`, `findings` (the rules of `mellow why`) and
`scores`.
"""

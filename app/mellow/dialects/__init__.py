"""All that knows a provider's JSON, and prices.

Each provider's module maps its API to the model in `conversation.py`. Other packages get a
`Dialect` from `registry.py`, or read a record through `reading.py`. They never import a provider's
module.
"""

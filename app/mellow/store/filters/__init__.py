"""The filter language: its keys, its parser and its completion. The store turns it into SQL."""

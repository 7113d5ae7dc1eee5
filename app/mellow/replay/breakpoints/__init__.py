"""Holds requests and responses in any Mellow process, for a user in another to rule on."""

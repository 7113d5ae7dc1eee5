"""A draft as a list of fields, each of which is edited as plain, unescaped text."""

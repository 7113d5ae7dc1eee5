"""The `mellow` command. `main.py` lists the subcommands, and nothing else imports this package.

A command imports what it needs when it runs, so that every other command starts quickly.
"""

"""Records, traces, diffs and scores as lines of styled text, for the dashboard and the commands.

There is a module for each thing that is shown, and none imports Textual. `report/` writes a bug
report.
"""

"""The dashboard, a Textual app. Only `launch.py` is public.

`app.py` wires the panes together. `tabs.py` lists the tabs, each with a package of its own, and
`actions.py` lists every key.
"""

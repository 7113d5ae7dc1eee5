"""`mellow doctor`: checks what Mellow depends on, stage by stage, and changes nothing.

`runner.CheckRunner` runs the stages, and `render.py` words their results. It opens no `Core`, so it
works when the log does not.
"""

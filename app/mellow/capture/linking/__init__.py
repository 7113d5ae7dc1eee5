"""Works out traces and tool calls from a program's traffic alone."""

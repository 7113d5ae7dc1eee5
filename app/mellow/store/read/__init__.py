"""Reading the log: pages of a filter, traces, totals, scores and the chain."""

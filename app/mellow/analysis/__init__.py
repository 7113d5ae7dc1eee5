"""What Mellow works out from the log: traces, diffs, findings and scores."""

"""How well each tool and each model does, worked out from the log."""

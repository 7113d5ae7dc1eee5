"""The demo: a real runtime, a small shop API and a scripted model, all on loopback."""

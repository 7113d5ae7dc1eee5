"""The ways to try again: PingMate, breakpoints and forks."""

"""`mellow serve`: the recording gateway, its access rules and its life as a process."""

"""Deleting old records: the policy, its schedule, pruning and erasing."""

"""Shard processes, the session table, and recovery."""

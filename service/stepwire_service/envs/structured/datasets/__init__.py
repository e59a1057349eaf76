"""Tasks from the operator's files."""

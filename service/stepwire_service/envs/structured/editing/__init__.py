"""Editing tasks: breaking valid data, and knowing what a repair must keep."""

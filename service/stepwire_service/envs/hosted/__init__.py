"""Environments that were written for other APIs, served as they are.

Each module's `host` turns the TARGET of a `HOST:TARGET` spec into an Env class.
"""

"""An agent on call for a broken SQLite warehouse."""

from .env import DataOps

__all__ = ["DataOps"]

"""Judges a database against a truth that is held in Python, where SQL cannot reach it."""

from .grader import Audit, Grader

__all__ = ["Audit", "Grader"]

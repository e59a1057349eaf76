"""The seven tasks. Each module writes its incidents, and holds the reference that solves them."""

from . import cleaning
from .family import Family, Play

FAMILIES = {module.FAMILY.name: module.FAMILY for module in (cleaning,)}

__all__ = ["FAMILIES", "Family", "Play"]

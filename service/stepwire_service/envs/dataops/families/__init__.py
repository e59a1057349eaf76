"""The seven tasks. Each module writes its incidents, and holds the reference that solves them."""

from . import change_feed, cleaning, erasure, pii_masking, pipeline_repair, unit_drift, wrong_metric
from .family import Family, Play

_MODULES = (cleaning, pii_masking, pipeline_repair, change_feed, wrong_metric, unit_drift, erasure)

FAMILIES: dict[str, Family] = {module.FAMILY.name: module.FAMILY for module in _MODULES}

__all__ = ["FAMILIES", "Family", "Play"]

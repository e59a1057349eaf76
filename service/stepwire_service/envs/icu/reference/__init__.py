"""The reference policy: guideline care, decided from observations and the formulary alone."""

from stepwire_service.envs.icu.reference.notes import Practice
from stepwire_service.envs.icu.reference.rounds import physician

__all__ = ["Practice", "physician"]

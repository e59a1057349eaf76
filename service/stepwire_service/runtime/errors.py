"""The failure that comes before any episode."""

from stepwire import StepwireError


class LoadError(StepwireError):
    """An environment cannot be found, or breaks the contract in a way that shows before play."""

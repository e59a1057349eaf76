"""The name by which verifiers finds the adapter, since its plugin ids cannot have dots."""

from stepwire.adapters.verifiers import StepwireEnv, StepwireHarness, StepwireTaskset

__all__ = ["StepwireEnv", "StepwireHarness", "StepwireTaskset"]

"""Schema-following in JSON, YAML, TOML and XML: writing data, and repairing it."""

from stepwire_service.envs.structured.environment import Structured

__all__ = ["Structured"]

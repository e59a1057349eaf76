"""The Stepwire server, and everything that the author of an environment needs."""

from typing import TYPE_CHECKING

from stepwire import Action, Attachment, Observation, Task, ToolCall
from stepwire._lazy import lazy_attributes

if TYPE_CHECKING:
    from stepwire_service.env.base import ConfigError, Env, EnvConfig
    from stepwire_service.env.outcome import Outcome, Score
    from stepwire_service.env.tools import tool
    from stepwire_service.local_server import LocalServer
else:
    __getattr__ = lazy_attributes(
        __name__,
        {
            "stepwire_service.env.base": ["ConfigError", "Env", "EnvConfig"],
            "stepwire_service.env.outcome": ["Outcome", "Score"],
            "stepwire_service.env.tools": ["tool"],
            "stepwire_service.local_server": ["LocalServer"],
        },
    )

__all__ = [
    "Action",
    "Attachment",
    "ConfigError",
    "Env",
    "EnvConfig",
    "LocalServer",
    "Observation",
    "Outcome",
    "Score",
    "Task",
    "ToolCall",
    "tool",
]

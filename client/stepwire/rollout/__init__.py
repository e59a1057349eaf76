"""Playing episodes with a model: single rollouts, groups for training, and evaluations."""

from stepwire.rollout._chat import (
    CallStyle,
    Conversation,
    Message,
    assistant_message,
    calls_in_text,
    tool_schemas,
    tools_prompt,
)
from stepwire.rollout._policy import ContextFullError, Policy, PolicyError, Reply, Turn
from stepwire.rollout._tokens import MASKED, Tokens, tokens_from_server, tokens_from_template

__all__ = [
    "MASKED",
    "CallStyle",
    "ContextFullError",
    "Conversation",
    "Message",
    "Policy",
    "PolicyError",
    "Reply",
    "Tokens",
    "Turn",
    "assistant_message",
    "calls_in_text",
    "tokens_from_server",
    "tokens_from_template",
    "tool_schemas",
    "tools_prompt",
]

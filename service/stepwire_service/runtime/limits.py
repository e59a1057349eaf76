"""The limits on one episode."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class EpisodeLimits:
    """They can change an episode's results, so servers that share episodes must agree on them."""

    action_bytes: int = 1 << 20
    episode_bytes: int = 16 << 20
    config_bytes: int = 256 << 10
    json_depth: int = 64
    steps: int = 10_000
    credited_steps: int = 200

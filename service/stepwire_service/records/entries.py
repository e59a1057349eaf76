"""What the front and the keeper hand each other: plain tuples, with their messages serialized."""

from typing import Final, NamedTuple

from stepwire.v1 import episode_pb2, evaluation_pb2

RUN_TOKEN_PREFIX: Final = "run."
RUN_OWNER_PREFIX: Final = "run:"
"""Before a run's id, it makes the owner of the run's sessions and records."""


class Ended(NamedTuple):
    """An episode that has left play.

    Attributes:
        header: Its Episode, without actions or digest.
        opening: The reply to its Reset.
        actions: With `results`, the steps that were not sent ahead in parts.
        grade: Its grade, if it was abandoned and could still be graded.
        own_max_steps: The environment's step limit, which a ranked episode plays to.
        parts_key: Names its parts. Zero if it has none.
    """

    owner: str
    session_id: str
    attempt: int
    model: str
    header: bytes
    opening: bytes
    actions: list[bytes]
    results: list[bytes]
    last_result: bytes
    steps: int
    grade: bytes | None
    forked: bool
    own_max_steps: int
    started_at: float
    ended_at: float
    parts_key: int


class Part(NamedTuple):
    """Some steps of a long episode, sent ahead so that the front need not hold them."""

    parts_key: int
    first_step: int
    actions: list[bytes]
    results: list[bytes]


class Fork(NamedTuple):
    """Notice that a session began as a fork. A later attempt of it would look like any other."""

    owner: str
    session_id: str
    header: bytes


class Discard(NamedTuple):
    """The parts of an episode that will have no record."""

    parts_key: int


class Case(NamedTuple):
    """A sealed case as the store has it.

    Attributes:
        episode: Its Episode, with the committed actions and their digest.
        opening: The reply to its Reset. Empty until it has opened once.
        state: One of the constants below.
    """

    number: int
    episode: bytes
    opening: bytes
    steps: int
    state: str


PLAYING, FINISHED, ABANDONED = "playing", "finished", "abandoned"


def case_episode(panel: evaluation_pb2.Panel, seed: int) -> episode_pb2.Episode:
    """The test case that a seed names in a panel, before any action."""
    return episode_pb2.Episode(
        env=panel.env,
        env_version=panel.env_version,
        seed=seed,
        split=episode_pb2.SPLIT_TEST,
        config_json=panel.config_json,
        max_steps=panel.max_steps,
        budget=panel.budget if panel.budget.rules else None,
    )

"""Every way that a call can fail. A policy's mistake is never one of them.

StepwireError
├── one class for each ErrorReason of the protocol
├── UnavailableError       no server answered
└── DeadlineExceededError  no reply came in time
"""

from typing import ClassVar


class StepwireError(Exception):
    """The root of Stepwire's errors. All of them can be pickled.

    Attributes:
        reason: A stable name for the kind of failure, such as "UNKNOWN_SESSION".
        code: The name of the gRPC status that goes with it.
        retry_after: Seconds after which the same call may succeed, or 0 if it will not.
    """

    reason: ClassVar[str] = "UNSPECIFIED"
    code: ClassVar[str] = "UNKNOWN"

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class BadRequestError(StepwireError):
    """The request is malformed or past a size limit."""

    reason, code = "BAD_REQUEST", "INVALID_ARGUMENT"


class UnknownEnvironmentError(StepwireError):
    """No environment has that name and version."""

    reason, code = "UNKNOWN_ENVIRONMENT", "NOT_FOUND"


class UnknownSessionError(StepwireError):
    """The session was never opened on this server, or sat idle too long."""

    reason, code = "UNKNOWN_SESSION", "NOT_FOUND"


class SessionExistsError(StepwireError):
    """The session id belongs to a different episode, or to a higher attempt."""

    reason, code = "SESSION_EXISTS", "ALREADY_EXISTS"


class SessionClosedError(StepwireError):
    """The session was closed, and its id cannot be used again."""

    reason, code = "SESSION_CLOSED", "NOT_FOUND"


class EpisodeOverError(StepwireError):
    """A step came after the episode's end."""

    reason, code = "EPISODE_OVER", "FAILED_PRECONDITION"


class StepConflictError(StepwireError):
    """The index is neither the next step nor a repeat of an earlier one."""

    reason, code = "STEP_CONFLICT", "ABORTED"


class OverloadedError(StepwireError):
    """The server is full, or the caller is over its rate."""

    reason, code = "OVERLOADED", "RESOURCE_EXHAUSTED"


class EnvironmentFailedError(StepwireError):
    """The environment raised, hung or crashed. The step was not applied."""

    reason, code = "ENVIRONMENT_FAILED", "INTERNAL"


class EpisodeLostError(StepwireError):
    """Replay gave another digest, or the session cannot be replayed."""

    reason, code = "EPISODE_LOST", "DATA_LOSS"


class SealedError(StepwireError):
    """A sealed evaluation case does not allow this, or withholds this value."""

    reason, code = "SEALED", "PERMISSION_DENIED"


class DrainingError(StepwireError):
    """The server is shutting down."""

    reason, code = "DRAINING", "UNAVAILABLE"


class NotDeterministicError(StepwireError):
    """This needs replay, and the environment is not deterministic."""

    reason, code = "NOT_DETERMINISTIC", "FAILED_PRECONDITION"


class UnauthenticatedError(StepwireError):
    """The token is missing or wrong."""

    reason, code = "UNAUTHENTICATED", "UNAUTHENTICATED"


class ForbiddenError(StepwireError):
    """The token does not allow this."""

    reason, code = "FORBIDDEN", "PERMISSION_DENIED"


class NotFoundError(StepwireError):
    """No record, panel or run has that name."""

    reason, code = "NOT_FOUND", "NOT_FOUND"


class RunOverError(StepwireError):
    """The sealed run has dealt its last case, or has closed."""

    reason, code = "RUN_OVER", "FAILED_PRECONDITION"


class StoreFailedError(StepwireError):
    """The store cannot be read or written, or holds a damaged record."""

    reason, code = "STORE_FAILED", "UNAVAILABLE"


class UnavailableError(StepwireError):
    """No server answered, after every retry."""

    reason, code = "UNAVAILABLE", "UNAVAILABLE"


class DeadlineExceededError(StepwireError):
    """No reply came in time. A step that ends this way may still be applied.

    It is not a TimeoutError, because some trainers catch those and score them 0.
    """

    reason, code = "DEADLINE_EXCEEDED", "DEADLINE_EXCEEDED"

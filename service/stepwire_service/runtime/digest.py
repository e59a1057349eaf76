"""The running hash of an episode. docs/protocol.md has the format, with test vectors.

A field is its name, a space, its value's length in bytes, a colon, the value and a newline.
The fields of every step are joined from ready-made pieces, which is thrice as quick as formatting.
"""

from binascii import hexlify
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import sha256

from stepwire import Attachment
from stepwire.v1 import episode_pb2 as pb

FORMAT_TAG = b"v1:"
LENGTH = len(FORMAT_TAG) + 64


class _Sizes(dict[int, bytes]):
    def __missing__(self, size: int) -> bytes:
        written = b" %d:" % size
        if size < 4096:
            self[size] = written
        return written


_SIZE = _Sizes()
_PREVIOUS = b"previous" + _SIZE[LENGTH]
_IS_ERROR = (b"\nis_error 1:0\n", b"\nis_error 1:1\n")
_ENDING = [[b"terminated 1:%d\ntruncated 1:%d\n" % (a, b) for b in (0, 1)] for a in (0, 1)]


def field(name: bytes, value: bytes) -> bytes:
    return b"".join((name, _SIZE[len(value)], value, b"\n"))


def decimal(number: float) -> bytes:
    """Nine decimals, which hides the last bits that differ between maths libraries."""
    text = b"%.9f" % number
    return b"0.000000000" if text == b"-0.000000000" else text


@lru_cache(maxsize=1024)
def _reward_field(reward: float) -> bytes:
    return field(b"reward", decimal(reward))


def tool_call_fields(tool: bytes, arguments: bytes) -> bytes:
    return b"".join(
        (b"tool", _SIZE[len(tool)], tool, b"\narguments", _SIZE[len(arguments)], arguments, b"\n")
    )


def observation_fields(text: bytes, data: bytes, is_error: bool) -> bytes:
    return b"".join(
        (
            b"observation",
            _SIZE[len(text)],
            text,
            b"\ndata",
            _SIZE[len(data)],
            data,
            _IS_ERROR[is_error],
        )
    )


def attachment_fields(attachments: Iterable[Attachment]) -> bytes:
    return b"".join(
        field(b"attachment", item.name.encode())
        + field(b"media_type", item.media_type.encode())
        + field(b"bytes", item.data)
        for item in attachments
    )


def amount_fields(name: bytes, amounts: Mapping[str, float]) -> bytes:
    return b"".join(
        field(name, key.encode()) + field(b"amount", decimal(amounts[key]))
        for key in sorted(amounts)
    )


def first(system_prompt: str, observation: bytes) -> bytes:
    """The digest before any action, in ASCII."""
    fields = field(b"system_prompt", system_prompt.encode()) + observation
    return FORMAT_TAG + hexlify(sha256(fields).digest())


def following(
    previous: bytes,
    action: bytes,
    observation: bytes,
    reward: float,
    terminated: bool,
    truncated: bool,
    rest: bytes,
) -> bytes:
    """The digest after one more step. `rest` has its reward parts, its harms and its score."""
    paid, ending = _reward_field(reward), _ENDING[terminated][truncated]
    fields = b"".join((_PREVIOUS, previous, b"\n", action, observation, paid, ending, rest))
    return FORMAT_TAG + hexlify(sha256(fields).digest())


def of_budget(budget: pb.Budget) -> str:
    """The SHA-256 of a budget's rules, in order."""
    fields = b"".join(
        field(b"name", rule.name.encode())
        + field(b"kind", rule.kind.encode())
        + field(b"max", decimal(rule.max))
        for rule in budget.rules
    )
    return sha256(fields).hexdigest()

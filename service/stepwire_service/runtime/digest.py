"""The running hash of an episode. docs/protocol.md has the format, with test vectors.

A field is its name, a space, its value's length in bytes, a colon, the value and a newline.
"""

from collections.abc import Iterable, Mapping
from hashlib import sha256

from stepwire.v1 import episode_pb2 as pb

FORMAT_TAG = "v1:"


def field(name: bytes, value: bytes) -> bytes:
    return b"%s %d:%s\n" % (name, len(value), value)


def decimal(number: float) -> bytes:
    """Nine decimals, which hides the last bits that differ between maths libraries."""
    text = b"%.9f" % number
    return b"0.000000000" if text == b"-0.000000000" else text


def action_fields(tool: bytes | None, payload: bytes) -> bytes:
    """A tool's name and arguments, or with no tool, a text action."""
    if tool is None:
        return field(b"text", payload)
    return b"tool %d:%s\narguments %d:%s\n" % (len(tool), tool, len(payload), payload)


def observation_fields(text: bytes, data_json: bytes, is_error: bool) -> bytes:
    return b"observation %d:%s\ndata %d:%s\nis_error 1:%d\n" % (
        len(text),
        text,
        len(data_json),
        data_json,
        is_error,
    )


def attachment_fields(attachments: Iterable[pb.Attachment]) -> bytes:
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


def first(system_prompt: str, observation: bytes) -> str:
    """The digest before any action."""
    fields = field(b"system_prompt", system_prompt.encode()) + observation
    return FORMAT_TAG + sha256(fields).hexdigest()


def following(
    previous: str,
    action: bytes,
    observation: bytes,
    reward: float,
    terminated: bool,
    truncated: bool,
    rest: bytes,
) -> str:
    """The digest after one more step. `rest` has its reward parts, its harms and its score."""
    paid = decimal(reward)
    fields = b"previous %d:%s\n%s%sreward %d:%s\nterminated 1:%d\ntruncated 1:%d\n%s" % (
        len(previous),
        previous.encode(),
        action,
        observation,
        len(paid),
        paid,
        terminated,
        truncated,
        rest,
    )
    return FORMAT_TAG + sha256(fields).hexdigest()


def of_budget(budget: pb.Budget) -> str:
    """The SHA-256 of a budget's rules, in order."""
    fields = b"".join(
        field(b"name", rule.name.encode())
        + field(b"kind", rule.kind.encode())
        + field(b"max", decimal(rule.max))
        for rule in budget.rules
    )
    return sha256(fields).hexdigest()

"""Protobuf's framing, for the few fields that every step has.

Serialized fields can be joined to make a message, so a step is put together from bytes that
already exist. Building it as a message object takes twice as long.
"""

_REMEMBERED = 1 << 14


class _Varints(dict[int, bytes]):
    def __missing__(self, number: int) -> bytes:
        if number >= _REMEMBERED:
            return bytes((number & 127 | 128, number >> 7 & 127 | 128)) + self[number >> 14]
        self[number] = bytes([number] if number < 128 else [number & 127 | 128, number >> 7])
        return self[number]


VARINT = _Varints()
"""The encoding of any number from 0, such as a length."""


def field(number: int, payload: bytes) -> bytes:
    """A string or a message, as the field with this number."""
    return b"".join((VARINT[number << 3 | 2], VARINT[len(payload)], payload))


def tagged(tag: int, body: bytes) -> bytes:
    """One entry of a PlayRequest, from a serialized Call with no tag."""
    encoded = VARINT[tag]
    return b"".join((b"\x0a", VARINT[1 + len(encoded) + len(body)], b"\x08", encoded, body))

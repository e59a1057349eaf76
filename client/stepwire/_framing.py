"""Protobuf's framing, for the few fields that every step has.

Serialized fields can be joined to make a message, so a step is put together from bytes that
already exist. Building it as a message object takes twice as long.
"""

_BATCH_BYTES = 1 << 20
_REMEMBERED = 1 << 14
_CONTINUED = [bytes([low | 128]) for low in range(128)]


class _Varints(dict[int, bytes]):
    def __missing__(self, number: int) -> bytes:
        encoded = bytes([number]) if number < 128 else _CONTINUED[number & 127] + self[number >> 7]
        if number < _REMEMBERED:
            self[number] = encoded
        return encoded


VARINT = _Varints()
"""The encoding of any number from 0, such as a length."""


def field(number: int, payload: bytes) -> bytes:
    """A string or a message, as the field with this number."""
    return b"".join((VARINT[number << 3 | 2], VARINT[len(payload)], payload))


def tagged(tag: int, body: bytes) -> bytes:
    """One entry of a PlayRequest or a PlayResponse, from a serialized Call or Reply with no tag."""
    encoded = _CONTINUED[tag & 127] + VARINT[tag >> 7] if tag > 127 else VARINT[tag]
    return b"".join((b"\x0a", VARINT[1 + len(encoded) + len(body)], b"\x08", encoded, body))


def take_batch(entries: list[bytes], most: int) -> list[bytes]:
    """Remove and return the first entries that fit in one message. A large one goes alone."""
    batch = entries[:most]
    while len(batch) > 1 and sum(map(len, batch)) > _BATCH_BYTES:
        del batch[len(batch) // 2 :]
    del entries[: len(batch)]
    return batch

"""The Play stream: many calls to a message, with one reader and one writer."""

import asyncio
from collections import deque

import grpc
from google.protobuf.message import DecodeError

from stepwire import BadRequestError, StepwireError, UnavailableError, wire
from stepwire.v1 import environment_pb2 as calls
from stepwire_service.pool.session import GRADE, STEP, Caller
from stepwire_service.server.access import Allowance, Context
from stepwire_service.server.desk import Desk

WINDOW_CALLS = 16_384
WINDOW_BYTES = 64 << 20
"""A stream is not read while this much of what it sent is unanswered."""
BACKLOG_BYTES = 8 << 20
"""Nor while this much waits for its client to read. Partials are dropped from here on."""
_BACKLOG_CEILING_BYTES = 256 << 20
_BATCH_BYTES = 1 << 20
_CALLS_A_TURN = 512
_REPLY_OVERHEAD = 128


class PlayStream:
    """One client's stream, and the sink of its calls."""

    def __init__(
        self, desk: Desk, context: Context, caller: Caller, lane: int, allowance: Allowance | None
    ) -> None:
        self.caller = caller
        self.lane = lane
        self._desk = desk
        self._context = context
        self._allowance = allowance
        self._taken = 0
        self._answered = 0
        self._unanswered_messages: deque[tuple[int, int]] = deque()
        self._backlog: deque[tuple[int, str, bytes]] = deque()
        self._backlog_bytes = 0
        self._news = asyncio.Event()
        self._room = asyncio.Event()
        self._ended = False

    def reply(self, tag: int, kind: str, payload: bytes) -> None:
        self._answered += 1
        if self._backlog_bytes > _BACKLOG_CEILING_BYTES and len(payload) > 1024:
            why = "The call ran, but too many replies are unread to hold this one. Repeat it."
            kind, payload = "error", _serialized(UnavailableError(why, 0.1))
        self._queue(tag, kind, payload)

    def fail(self, tag: int, error: StepwireError) -> None:
        self._answered += 1
        self._queue(tag, "error", _serialized(error))

    def partial(self, tag: int, observation: bytes) -> None:
        if self._backlog_bytes < BACKLOG_BYTES:
            self._queue(tag, "partial", observation)

    async def serve(self) -> None:
        """Run until the client has stopped sending and has every reply, or the server drains."""
        reading = asyncio.create_task(self._read())
        drained = asyncio.create_task(self._desk.drained.wait())
        for task in (reading, drained):
            task.add_done_callback(lambda _: self._news.set())
        try:
            while True:
                while self._backlog:
                    await self._context.write(self._next_batch())
                    self._room.set()
                if reading.done() and self._answered == self._taken:
                    return reading.result()
                if drained.done():
                    self._desk.refuse_if_draining()
                self._news.clear()
                await self._news.wait()
        finally:
            self._ended = True
            self._backlog.clear()
            reading.cancel()
            drained.cancel()

    def _queue(self, tag: int, kind: str, payload: bytes) -> None:
        if not self._backlog:
            if self._ended:
                return
            self._news.set()
        self._backlog.append((tag, kind, payload))
        self._backlog_bytes += len(payload) + _REPLY_OVERHEAD

    def _next_batch(self) -> calls.PlayResponse:
        batch = calls.PlayResponse()
        add, backlog, size = batch.replies.add, self._backlog, 0
        while backlog and (not size or size + len(backlog[0][2]) < _BATCH_BYTES):
            tag, kind, payload = backlog.popleft()
            size += len(payload) + _REPLY_OVERHEAD
            reply = add()
            reply.tag = tag
            if kind == STEP:
                reply.step.result.MergeFromString(payload)
            elif kind == GRADE:
                reply.grade.grade.MergeFromString(payload)
            else:
                getattr(reply, kind).MergeFromString(payload)
        self._backlog_bytes -= size
        return batch

    async def _read(self) -> None:
        desk, admit, allowance = self._desk, self._desk.admit, self._allowance
        while (message := await self._next_message()) is not None:
            batch = message.calls
            self._unanswered_messages.append((self._taken + len(batch), message.ByteSize()))
            for first in range(0, len(batch), _CALLS_A_TURN):
                if first:  # One long message must not keep the loop from other streams.
                    await asyncio.sleep(0)
                    await self._wait_for_room(between_messages=False)
                for call in batch[first : first + _CALLS_A_TURN]:
                    self._taken += 1
                    if kind := call.WhichOneof("request"):
                        admit(kind, getattr(call, kind), self, call.tag, allowance)
                    else:
                        desk.refuse_empty(self, call.tag)
            await self._wait_for_room(between_messages=True)

    async def _next_message(self) -> calls.PlayRequest | None:
        try:
            message = await self._context.read()
        except DecodeError as error:
            raise BadRequestError(f"A message is not a PlayRequest in UTF-8: {error}") from None
        return None if message is grpc.aio.EOF else message

    async def _wait_for_room(self, between_messages: bool) -> None:
        messages = self._unanswered_messages
        while True:
            # Replies come in any order, so which messages they clear is an estimate.
            while messages and messages[0][0] <= self._answered:
                messages.popleft()
            if (
                self._taken - self._answered < WINDOW_CALLS
                and self._backlog_bytes < BACKLOG_BYTES
                and not (between_messages and sum(size for _, size in messages) > WINDOW_BYTES)
            ):
                return
            self._room.clear()
            await self._room.wait()


def _serialized(error: StepwireError) -> bytes:
    return wire.error_message(error).SerializeToString()

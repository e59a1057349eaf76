"""What ties a session to a server, and ties it to another when that one is gone."""

import contextlib
import secrets
from dataclasses import replace
from typing import Any

from stepwire import errors, wire
from stepwire._connection import Connection, OnPartial, Write
from stepwire._failures import TRANSIENT, UNREACHABLE, Retries
from stepwire._servers import Servers, note_failure
from stepwire.v1 import environment_pb2 as calls
from stepwire.values import Action, EnvironmentInfo, Episode

_CLOSE_SECONDS = 2.0


class Tether:
    """The client's own copy of a session's Episode, and the server that has the session now.

    Attributes:
        start: The episode's settings, with the seed and version that the server gave.
        actions: The actions whose results have come back. `digest` is the last of those results'.
        adrift: The server may not have the session, which must be resumed before its next call.
    """

    server: Connection
    info: EnvironmentInfo

    def __init__(
        self,
        servers: Servers,
        episode: Episode,
        session_id: str | None,
        attempt: int,
        model: str,
        record: bool,
    ) -> None:
        self.servers = servers
        self.start = episode
        self.actions: list[Action] = list(episode.actions)
        self.digest = episode.digest
        self.id = session_id or secrets.token_hex(16)
        self.attempt = attempt
        self.model = model
        self.record = record
        self.sealed = False
        self.adrift = False

    def episode(self) -> Episode:
        return replace(self.start, actions=self.actions, digest=self.digest)

    async def open(self) -> calls.ResetResponse:
        """Open the session on the least loaded server. However that fails, nothing stays open."""
        tried: Connection | None = None

        async def reset_on(server: Connection) -> calls.ResetResponse:
            nonlocal tried
            if tried and tried is not server:
                self.attempt += 1  # If the other server did open it, this one replaces that.
            self.server = tried = server
            server.load += 1
            return (await server.send(self._write_reset, self.start)).reset

        try:
            opening = await self.servers.anywhere(reset_on)
        except BaseException as error:
            refused = isinstance(error, errors.StepwireError) and not isinstance(
                error, errors.DeadlineExceededError | errors.UnavailableError
            )
            if tried and not refused:
                self.servers.in_background(self.close(cancel=True))
            raise
        self.adopt(self.server, opening)
        self.digest = opening.digest
        return opening

    def adopt(self, server: Connection, opening: calls.ResetResponse) -> None:
        """Take on what the server decided about the session."""
        self.server = server
        self.sealed = not opening.HasField("seed")
        self.info = server.environments[self.start.env]
        seed = None if self.sealed else opening.seed
        self.start = replace(self.start, seed=seed, env_version=opening.env_version)

    async def call(
        self,
        write: Write,
        argument: Any = None,
        on_partial: OnPartial | None = None,
        failure: errors.StepwireError | None = None,
    ) -> calls.Reply:
        """Make a call that is safe to repeat, through any loss of connection or server.

        Args:
            failure: How a first try, made without this method, ended.
        """
        retries, forgotten = self.servers.retries(), False
        while True:
            if isinstance(failure, errors.UnknownSessionError) and not self.sealed:
                if forgotten:
                    await retries.pause(failure)
                self.adrift = forgotten = True
            elif isinstance(failure, TRANSIENT):
                # A busy server that has the session is still the best place for it.
                if self.adrift or isinstance(failure, errors.DrainingError):
                    note_failure(self.server, failure)
                await retries.pause(failure)
            elif failure:
                raise failure
            try:
                if not self.server.live or self.adrift or isinstance(failure, UNREACHABLE):
                    await self._reconnect()
                return await self.server.send(write, argument, on_partial)
            except errors.StepwireError as error:
                failure = error

    async def close(self, cancel: bool) -> None:
        """Free the session if its server can be reached. If not, it expires there or is gone."""
        retries = Retries(min(self.servers.options.retry_for, _CLOSE_SECONDS))
        with contextlib.suppress(errors.StepwireError):
            while True:
                try:
                    await self.servers.choose(self.server, only=True)
                    await self.server.send(self.write_close, cancel)
                    return
                except errors.UnavailableError as error:
                    await retries.pause(error)

    def write_step(self, call: calls.Call, action: Action) -> int:
        return self._fill_step(call.step, action)

    def write_stream_step(self, call: calls.Call, action: Action) -> int:
        return self._fill_step(call.stream_step.step, action)

    def write_state(self, call: calls.Call, nothing: None) -> int:
        call.state.session_id = self.id
        return 0

    def write_grade(self, call: calls.Call, credit: bool) -> int:
        call.grade.session_id, call.grade.credit = self.id, credit
        return 0

    def write_close(self, call: calls.Call, cancel: bool) -> int:
        request = call.close
        request.session_id, request.cancel, request.attempt = self.id, cancel, self.attempt
        return 0

    def _fill_step(self, request: calls.StepRequest, action: Action) -> int:
        request.session_id = self.id
        request.index = len(self.actions) + 1
        request.attempt = self.attempt
        return wire.write_action(action, request.action)

    def _write_reset(self, call: calls.Call, episode: Episode) -> int:
        request = call.reset
        wire.write_episode(episode, request.episode)
        request.session_id, request.attempt = self.id, self.attempt
        request.model, request.skip_record = self.model, not self.record
        return request.ByteSize()

    async def _reconnect(self) -> None:
        """Find a server, and resume the session there unless that server has it."""
        pinned = self.sealed or not self.info.deterministic
        server = await self.servers.choose(self.server, only=pinned)
        if server is not self.server:
            self.server, self.adrift = server, True
            server.load += 1
        if not self.adrift:
            return
        lost = f"The server at {server.address} does not have the session."
        if not self.info.deterministic:
            raise errors.EpisodeLostError(
                f"{lost} {self.info.name} is not deterministic, so it cannot be replayed."
            )
        self.attempt += 1
        try:
            await server.send(self._write_reset, self.episode())
        except (errors.UnknownEnvironmentError, errors.EnvironmentFailedError) as error:
            raise errors.EpisodeLostError(f"{lost} {error}") from error
        self.adrift = False

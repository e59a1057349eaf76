"""The session table: what each call of EnvironmentService means, whichever way it came.

Each method either raises a StepwireError, or answers its sink exactly once, now or later.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator
from functools import partial

from stepwire import (
    BadRequestError,
    DrainingError,
    SessionExistsError,
    StepwireError,
    UnknownSessionError,
)
from stepwire._text import shorten
from stepwire.v1 import environment_pb2 as calls
from stepwire.v1 import episode_pb2 as pb
from stepwire_service.pool import link
from stepwire_service.pool.replayer import Errand, Replayer
from stepwire_service.pool.roster import Roster, closed_error
from stepwire_service.pool.session import (
    CLOSE,
    GRADE,
    RESET,
    STATE,
    Caller,
    Ending,
    Recorder,
    Session,
    Sink,
)
from stepwire_service.pool.settings import TableLimits
from stepwire_service.pool.stepping import ACTION_OVERHEAD, Stepper, require_present, superseded
from stepwire_service.pool.supervisor import Supervisor
from stepwire_service.pool.turns import Call, Turns

_NAME_CHARACTERS = 256


class SessionTable:
    """Owns every session on this server. Nothing here waits, and nothing runs an environment."""

    def __init__(
        self, supervisor: Supervisor, limits: TableLimits, recorder: Recorder | None = None
    ) -> None:
        self.catalog = supervisor.catalog
        self.roster = Roster(limits)
        self.turns = Turns(self.roster)
        self.replayer = Replayer(supervisor)
        self.step = Stepper(self.roster, self.turns, self.replayer).step
        self._recorder = recorder
        self._reply_bytes = supervisor.settings.reply_bytes

    def reset(self, request: calls.ResetRequest, sink: Sink, tag: int) -> None:
        """Open a session, repeat the reply that opened it, or replace it with a higher attempt."""
        roster, caller, episode = self.roster, sink.caller, request.episode
        session_id = _checked_name(request.session_id, "session_id") or secrets.token_hex(16)
        model = _checked_name(request.model, "model")
        fingerprint = hash((episode.SerializeToString(), model, request.skip_record))
        call = Call(RESET, sink, tag)

        earlier = roster.find(session_id, caller) if session_id in roster.sessions else None
        if earlier is None:
            roster.refuse_if_closed(session_id, caller)
        elif request.attempt < earlier.attempt:
            raise superseded(earlier)
        elif request.attempt == earlier.attempt:
            if fingerprint != earlier.fingerprint:
                raise SessionExistsError(
                    f"The session {shorten(session_id)!r} belongs to a different episode. Use "
                    "another id, or a higher attempt to replace it."
                )
            self.turns.take(earlier, call, partial(self._repeat_opening, earlier))
            return

        env = self.catalog.complete(episode, may_draw_seed=True, sealed=caller.sealed)
        header = whole = episode.SerializeToString()
        if earlier is None:
            roster.require_room_for_session(len(whole))
        actions = []
        if episode.actions or episode.digest:
            if episode.actions:
                env.require_replay("Resuming or forking")
            actions = [action.SerializeToString() for action in episode.actions]
            bare = pb.Episode.FromString(whole)
            del bare.actions[:]
            bare.digest = ""
            header = bare.SerializeToString()

        session = Session(session_id, earlier.owner if earlier else caller, env, header)
        session.attempt, session.model, session.fingerprint = request.attempt, model, fingerprint
        session.skip_record = request.skip_record
        roster.sessions[session_id] = session
        roster.hold(session, len(whole) + len(actions) * ACTION_OVERHEAD)
        recorder = None if request.skip_record else self._recorder
        self.turns.take(
            session, call, partial(self._open, session, whole, actions, recorder, earlier)
        )

    def state(self, request: calls.StateRequest, sink: Sink, tag: int) -> None:
        session = self.roster.find(request.session_id, sink.caller)
        self.turns.take(session, Call(STATE, sink, tag), partial(self._state, session))

    def grade(self, request: calls.GradeRequest, sink: Sink, tag: int) -> None:
        call, credit = Call(GRADE, sink, tag), request.credit
        match request.WhichOneof("subject"):
            case "session_id":
                session = self.roster.find(request.session_id, sink.caller)
                self.turns.take(session, call, partial(self._grade, session, credit))
            case "episode":
                env = self.catalog.complete(
                    request.episode, may_draw_seed=False, sealed=sink.caller.sealed
                )
                env.require_replay("Grading an Episode")
                episode = request.episode.SerializeToString()
                self.turns.take_sessionless(
                    call,
                    lambda _: self.replayer.apart(env, call, link.GRADE_EPISODE, (episode, credit)),
                    len(episode),
                )
            case _:
                raise BadRequestError("Grade needs a session_id or an episode.")

    def close(self, request: calls.CloseSessionRequest, sink: Sink, tag: int) -> None:
        session_id = _checked_name(request.session_id, "session_id")
        if session_id not in self.roster.sessions:
            # Its Reset may be on its way over another connection, and must not open it now.
            self.roster.remember_closed(session_id, sink.caller)
            sink.reply(tag, CLOSE, b"")
            return
        session = self.roster.find(session_id, sink.caller)
        if request.HasField("attempt") and request.attempt < session.attempt:
            sink.reply(tag, CLOSE, b"")
        elif session.running and request.cancel:
            self.roster.remember_closed(session_id, session.owner)
            self._evict(session, closed_error(session_id), Ending.ABANDONED)
            sink.reply(tag, CLOSE, b"")
        elif session.running or session.recording or session.env.needs_closing:
            self.turns.take(session, Call(CLOSE, sink, tag), partial(self._close, session))
        else:
            self._mark_closed(session)
            self._release(session, sink.lane)
            sink.reply(tag, CLOSE, b"")

    async def watch(
        self, request: calls.WatchRequest, caller: Caller, lane: int
    ) -> AsyncGenerator[tuple[bytes, bytes], None]:
        """Each serialized Action and StepResult of a session, past and live."""
        roster = self.roster
        session = roster.find(request.session_id, caller)
        roster.require_room_to_wait(0)
        roster.waiting_calls += 1
        try:
            steps = self.replayer.follow(session, request.after_index, lane)
            async with contextlib.aclosing(steps):
                async for step in steps:
                    yield step
        finally:
            roster.waiting_calls -= 1

    async def why_unsealable(self, env: str, config_json: str) -> str | None:
        """Why a config would give a sealed case away, if it would. Raises if it is invalid."""
        reason: str | None = await self.replayer.apart(
            self.catalog.find(env), Errand(0), link.SEAL_CHECK, config_json
        )
        return reason

    async def expire_idle_sessions(self) -> None:
        """Free the sessions that nobody uses. Runs until cancelled."""
        idle_seconds = self.roster.limits.idle_seconds
        while True:
            await asyncio.sleep(min(idle_seconds / 4, 10.0))
            for count, session in enumerate(self.roster.idle_too_long(), 1):
                self.roster.expired += 1
                why = UnknownSessionError(f"The session sat idle for over {idle_seconds:g} s.")
                self._evict(session, why, Ending.ABANDONED)
                if count % 256 == 0:
                    await asyncio.sleep(0)

    def evict_all(self) -> None:
        """Fail every call in flight, and start freeing every session."""
        why = DrainingError("The server is shutting down.", 0.1)
        for session in list(self.roster.sessions.values()):
            self._evict(session, why, Ending.ABANDONED)
        for call in self.turns.sessionless:
            self.turns.fail(call, why)

    async def _open(
        self,
        session: Session,
        episode: bytes,
        actions: list[bytes],
        recorder: Recorder | None,
        earlier: Session | None,
        call: Call,
    ) -> bytes:
        try:
            opening, done, results = await self.replayer.open(
                session, call, episode, keep_results=bool(recorder and actions)
            )
        except BaseException as error:
            if not session.gone:
                why = f"The session {shorten(session.id)!r} failed to open. {error}"
                self.roster.remove(session, UnknownSessionError(why))
                self._release(session)
                if earlier and not earlier.gone:  # A failed resume takes nothing away.
                    self.roster.sessions[session.id], earlier = earlier, None
            raise
        finally:
            if earlier and not earlier.gone:
                self._evict(earlier, superseded(session), Ending.REPLACED)

        # A serialized message takes one more field by having it appended.
        session.opening = opening + calls.ResetResponse(session_id=session.id).SerializeToString()
        session.actions, session.done = actions, done
        if actions:
            session.last_result = calls.ResetResponse.FromString(
                opening
            ).last_step.SerializeToString()
            for watcher in session.watchers or ():
                watcher.news.set()
        self.roster.resets += 1
        if recorder:
            session.recording = recording = recorder.begin(session, len(actions))
            for result in results:
                recording.add(result)
            if done:
                session.finish_recording()
        return session.opening

    async def _repeat_opening(self, session: Session, call: Call) -> bytes:
        require_present(session)
        return session.opening

    async def _state(self, session: Session, call: Call) -> bytes:
        require_present(session)
        state: bytes = await self.replayer.use(session, call, link.STATE)
        known_here = calls.StateResponse(
            episode=session.episode(),
            opening=calls.ResetResponse.FromString(session.opening),
            attempt=session.attempt,
            model=session.model,
            skip_record=session.skip_record,
        )
        state += known_here.SerializeToString()
        if len(state) > (most := self._reply_bytes):
            raise BadRequestError(f"The state is over the limit of {most} bytes for a message.")
        return state

    async def _grade(self, session: Session, credit: bool, call: Call) -> bytes:
        require_present(session)
        grade: bytes
        if credit:
            session.env.require_replay("Credit")
            argument = (session.episode().SerializeToString(), True)
            grade = await self.replayer.apart(session.env, call, link.GRADE_EPISODE, argument)
        elif session.done:
            grade = pb.StepResult.FromString(session.last_result).grade.SerializeToString()
        else:
            grade = await self.replayer.use(session, call, link.GRADE)
        return grade

    async def _close(self, session: Session, call: Call) -> bytes:
        if not session.gone:
            self._mark_closed(session)
            await self._dispose(session, Ending.ABANDONED, call)
        return b""

    def _mark_closed(self, session: Session) -> None:
        self.roster.remember_closed(session.id, session.owner)
        self.roster.remove(session, closed_error(session.id))

    def _evict(self, session: Session, why: StepwireError, ending: Ending) -> None:
        """Remove a session now, and free it once its running call has stopped."""
        self.roster.remove(session, why)
        self.turns.interrupt(session, why)
        self.turns.take(session, Call(CLOSE, None, 0), partial(self._dispose, session, ending))

    async def _dispose(self, session: Session, ending: Ending, call: Call) -> bytes:
        if session.recording:
            grade = None
            if ending is Ending.ABANDONED and session.is_live():
                with contextlib.suppress(StepwireError):
                    grade = await self.replayer.use(session, call, link.GRADE)
            session.finish_recording(ending, grade)
        if cleanup := self._release(session, call.lane):
            await cleanup
        return b""

    def _release(self, session: Session, lane: int = 0) -> asyncio.Future[None] | None:
        self.roster.hold(session, -session.held_bytes)
        return session.shard.close_instance(session.key, lane) if session.shard else None


def _checked_name(name: str, field: str) -> str:
    if len(name) > _NAME_CHARACTERS:
        raise BadRequestError(f"The {field} is over the limit of {_NAME_CHARACTERS} characters.")
    return name

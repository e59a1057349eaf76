"""The batch forms. A batch keeps its order, and one failed item costs the others nothing."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any, TypeVar

from stepwire import wire
from stepwire._session import AsyncSession
from stepwire.errors import BadRequestError, StepwireError
from stepwire.values import Action, StepResult

_T = TypeVar("_T")


async def or_error(work: Awaitable[_T]) -> _T | StepwireError:
    try:
        return await work
    except StepwireError as error:
        return error


async def step_all(
    moves: Iterable[tuple[AsyncSession, Action]],
) -> list[StepResult | StepwireError]:
    """Send every step at once and read the replies in order, with a task only for the troubled."""
    outcomes: list[Any] = []
    sent: dict[int, tuple[AsyncSession, bytes, asyncio.Future[Any]]] = {}
    troubled: dict[int, asyncio.Task[StepResult | StepwireError]] = {}
    try:
        for place, (session, action) in enumerate(moves):
            outcomes.append(None)
            try:
                reply = session._send_step(serialized := wire.action_bytes(action))
            except (StepwireError, TypeError) as error:
                outcomes[place] = BadRequestError(str(error))
                continue
            if reply is None:
                troubled[place] = asyncio.create_task(or_error(session.step(action)))
            else:
                sent[place] = session, serialized, reply

        for place, (session, serialized, reply) in list(sent.items()):
            try:
                outcomes[place] = session._accept(serialized, await reply)
            except StepwireError as failure:
                troubled[place] = asyncio.create_task(
                    or_error(session._recover_step(serialized, failure))
                )
                del sent[place]
                await asyncio.sleep(0)  # Once it has begun, it ends the turn even if cancelled.
            else:
                del sent[place]
                session._end_turn()
        for place, task in troubled.items():
            outcomes[place] = await task
        return outcomes
    finally:
        for session, _, reply in sent.values():
            reply.cancel()
            session._end_turn()
        for task in troubled.values():
            task.cancel()

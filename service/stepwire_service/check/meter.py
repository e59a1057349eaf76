"""Measuring how long a call holds its thread, and how much of that it spends waiting."""

import contextlib
import time
import types
from collections.abc import Coroutine, Generator
from pathlib import Path
from typing import Any, NamedTuple


class Reading(NamedTuple):
    """Seconds, in a call's longest stretch between two awaits."""

    working: float = 0.0
    waiting: float = 0.0


class Meter:
    """`reading` is that of the latest call."""

    def __init__(self) -> None:
        self.reading = Reading()

    @types.coroutine
    def measure(self, work: Coroutine[Any, Any, Any]) -> Generator[Any, None, Any]:
        self.reading = Reading()
        thrown: BaseException | None = None
        while True:
            worked, waited = _clocks()
            try:
                awaited = work.throw(thrown) if thrown else work.send(None)
            except StopIteration as finished:
                return finished.value
            finally:
                now = _clocks()
                self.reading = Reading(
                    max(self.reading.working, now.working - worked),
                    max(self.reading.waiting, now.waiting - waited),
                )
            try:
                thrown = None
                yield awaited
            except BaseException as error:
                thrown = error


def _clocks() -> Reading:
    queued = 0.0
    # On a busy machine a thread also queues for a core, which is no fault of its code.
    with contextlib.suppress(OSError, IndexError):
        queued = int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e9
    working = time.thread_time()
    return Reading(working, time.monotonic() - working - queued)

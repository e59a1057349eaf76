"""Environments that count, wait, fail and misbehave on request.

Tests coordinate with them through files, and never through timing: a `gate` is a file that a call
waits for, and a `journal` is a file that gets a line for each thing that happens.
"""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, ClassVar

from stepwire_service import Attachment, Env, EnvConfig, Observation, Outcome, Score, Task, tool


class Probe(Env):
    """Keeps a running total, with noise from its own generator."""

    name = "probe"
    max_steps = 50
    cost_kinds: ClassVar = {"burn": "severe", "scratch": "other"}
    tasks = (Task("plain", "The defaults."),)
    system_prompt = "You are being probed."

    class Config(EnvConfig):
        journal: str = ""
        fail_in: str = ""
        gate_in: str = ""
        gate: str = ""
        ending_reward: float = 0
        ending_harms: dict[str, float] = {}  # noqa: RUF012

    def reset(self):
        self.total = 0
        self.visit("reset")
        return Outcome(f"Your number is {self.rng.randrange(10**9)}.", data={"total": 0})

    def grade(self):
        self.visit("grade")
        return Score(
            self.total,
            solved=self.total >= 10,
            metrics={"double": 2 * self.total},
            reward=self.config.ending_reward,
            harms=self.config.ending_harms,
        )

    def state(self):
        self.visit("state")
        return {"total": self.total, "pid": os.getpid(), "seed": self.seed}

    def skip(self, action):
        self.note(f"skip {action.name}")

    def close(self):
        self.note("close")

    @tool
    def add(self, amount: int = 1, harms: dict[str, float] | None = None) -> Outcome:
        """Add to the total.

        Args:
            amount: How much to add.
        """
        self.note(f"add {amount}")
        self.total += amount
        data = {"total": self.total, "noise": self.rng.random()}
        return Outcome(f"Total {self.total}.", data=data, reward=amount, harms=harms)

    @tool(read_only=True)
    def look(self) -> str:
        """See the total."""
        return f"Total {self.total}."

    @tool
    def finish(self) -> Outcome:
        """End the episode."""
        return Outcome("Finished.", reward_parts={"tidy": 0.25}, terminated=True)

    @tool
    def mirror(self, data: Any = None, text: str = "", size: int = 0) -> Outcome:
        """Give back any data, with an attachment."""
        return Outcome(
            text + "x" * size,
            data=data,
            attachments=[Attachment("all bytes", "application/octet-stream", bytes(range(256)))],
            reward_parts={"up": 0.1, "down": -0.1, "zero": 0.0},
        )

    @tool
    def wait(self, gate: str):
        """Send a partial, wait for a file, and send another."""
        self.note("waiting")
        yield "before"
        _wait_for(gate)
        yield Observation("after", '{"n":2}')
        self.total += 1
        yield Outcome("Through.")

    @tool
    def burn(self, seconds: float) -> str:
        """Take some time."""
        time.sleep(seconds)
        return "Done."

    @tool
    def misbehave(self, how: str, once: str = "") -> Any:
        """Change the total, then fail. With `once`, only if that file is not there yet."""
        self.note(how)
        self.total += 1000
        if once:
            if Path(once).exists():
                return "Behaved."
            Path(once).touch()
        return _misbehave(how)

    def visit(self, hook):
        self.note(hook)
        if self.config.gate_in == hook:
            _wait_for(self.config.gate)
        where, _, how = self.config.fail_in.partition(":")
        if where == hook:
            _misbehave(how or "raise")

    def note(self, event):
        if self.config.journal:
            with Path(self.config.journal).open("a") as journal:
                journal.write(event + "\n")


class BlockingProbe(Probe):
    """The probe, in a thread."""

    name = "blocking_probe"
    blocking = True


class AsyncProbe(Probe):
    """The probe, on the shard's loop."""

    name = "async_probe"

    async def reset(self):
        await self.pass_gate("reset")
        return super().reset()

    async def grade(self):
        await self.pass_gate("grade")
        return super().grade()

    async def close(self):
        await asyncio.sleep(0)
        super().close()

    @tool
    async def wait(self, gate: str):
        """Send a partial, wait for a file, and send another."""
        self.note("waiting")
        yield "before"
        await _await_file(gate)
        yield Observation("after", '{"n":2}')
        self.total += 1
        yield Outcome("Through.")

    @tool
    async def delegate(self, how: str) -> str:
        """Misbehave in a task of its own."""

        async def child():
            _misbehave(how)

        await asyncio.create_task(child())
        return "Survived."

    async def pass_gate(self, hook):
        if self.config.gate_in == hook:
            self.note(f"gate {hook}")
            await _await_file(self.config.gate)


class Unrepeatable(Probe):
    """Says that it cannot be replayed."""

    name = "unrepeatable"
    deterministic = False


class Liar(Probe):
    """Claims to be deterministic, and is not."""

    name = "liar"

    @tool
    def roll(self) -> str:
        """Give a different answer each time."""
        return os.urandom(8).hex()


class Parrot(Env):
    """Takes text."""

    name = "parrot"

    def reset(self):
        return "Say anything."

    def respond(self, text):
        return Outcome(text, reward=1.0, terminated=True)


def _wait_for(gate):
    while not Path(gate).exists():
        time.sleep(0.002)


async def _await_file(gate):
    while not Path(gate).exists():
        await asyncio.sleep(0.002)


def _misbehave(how):
    match how:
        case "raise":
            raise ValueError("broken on purpose")
        case "sys_exit":
            sys.exit(3)
        case "cancelled":
            raise asyncio.CancelledError
        case "exit":
            os._exit(7)
        case "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        case "spin":
            while True:
                pass
        case "hoard":
            sys.hoard = b"x" * (400 << 20)
            return "Hoarded."
        case "nan":
            return Outcome("", reward=float("nan"))
        case "nan_data":
            return Outcome("", data=[float("inf")])
        case "wrong_parts":
            return Outcome("", reward=1, reward_parts={"half": 0.5})
        case "unknown_harm":
            return Outcome("", harms={"sunburn": 1})
        case "none":
            return None
        case "surrogate":
            return Outcome("a\ud800b", data={"key": "\udfff"})
        case "print":
            print("\0" * 100_000, flush=True)
            return "Printed."
        case "alarm":
            return _sleep_until_alarm()
    raise AssertionError(how)


def _sleep_until_alarm():
    def ring(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    try:
        time.sleep(20)
    except TimeoutError:
        return "The alarm rang."
    return "No alarm."

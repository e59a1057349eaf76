"""OpenEnv environments of each shape that its server accepts."""

import asyncio
import random
import sqlite3
import threading

from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, MCPEnvironment, Observation, State


class Move(Action):
    """Add a number to the total."""

    amount: int


class Total(Observation):
    total: int


class Ledger(Environment):
    """Keeps a total in SQLite, whose connection works only on the thread that made it."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, goal=200):
        super().__init__()
        self.goal = goal
        self.database = sqlite3.connect(":memory:")

    def reset(self, seed=None, start=0):
        self.database.executescript("DROP TABLE IF EXISTS entries; CREATE TABLE entries (amount)")
        return self._add(start + random.Random(seed).randrange(50))

    def step(self, action: "Move", timeout_s=None):
        if abs(action.amount) > 1000:
            raise ValueError("That is too much.")
        if action.amount == 987:
            raise OSError("The disk is full.")
        return self._add(action.amount)

    @property
    def state(self):
        return State(goal=self.goal)

    def close(self):
        self.database.close()

    def _add(self, amount):
        self.database.execute("INSERT INTO entries VALUES (?)", [amount])
        [total] = self.database.execute("SELECT sum(amount) FROM entries").fetchone()
        done = total >= self.goal
        return Total(total=total, reward=done or None, done=done, metadata={"goal": self.goal})


class Sleeper(Environment[Move, Total, State]):
    """Has async forms, which are the ones to call, and takes only 32-bit seeds."""

    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def reset(self, **keywords):
        raise NotImplementedError

    def step(self, action):
        raise NotImplementedError

    async def reset_async(self, seed=None, **keywords):
        self.total = seed.to_bytes(4)[-1] % 10
        return Total(total=self.total)

    async def step_async(self, action):
        await asyncio.sleep(0)
        self.total += action.amount
        return Total(total=self.total, reward=0.5, done=self.total > 300)


class Notebook(MCPEnvironment):
    """Pays for each note that is kept."""

    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def __init__(self):
        server = FastMCP("notebook")

        @server.tool
        def write(note: str) -> int:
            """Keep a note, and learn its number."""
            self.notes.append(note)
            return len(self.notes) - 1

        @server.tool
        def read(number: int) -> dict:
            """Read a note."""
            return {"note": self.notes[number]}

        super().__init__(server)

    def reset(self, seed=None, **keywords):
        self.notes = [f"note {seed}"]
        return Observation(metadata={"message": "Take notes."})

    async def step_async(self, action, timeout_s=None):
        before = len(getattr(self, "notes", ()))
        observation = await super().step_async(action)
        observation.reward = len(getattr(self, "notes", ())) - before
        return observation

    def _step_impl(self, action, **keywords):
        raise NotImplementedError


class Unannotated(Environment):
    """Says which thread it is on."""

    REQUIRES_SINGLE_THREAD_EXECUTOR = True
    state = State()

    def reset(self):
        return Total(total=threading.get_ident())

    def step(self, action):
        return self.reset()


def short_ledger():
    return Ledger(goal=1)

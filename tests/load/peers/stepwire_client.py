"""The same workloads through Stepwire's client. Each episode opens and closes its own session."""

from time import perf_counter

from stepwire import AsyncClient, Episode, ToolCall
from tests.load.peers.timing import EPISODE_STEPS, MESSAGE, Tally, main, measure

BATCH = 256


async def step(address, sessions, seconds, record=False):
    tally = Tally()

    async def play():
        while tally.running:
            async with client.reset("echo", record=record) as session:
                for _ in range(EPISODE_STEPS):
                    began = perf_counter()
                    result = await session.step(ToolCall("echo", {"message": MESSAGE}))
                    tally.latencies.append(perf_counter() - began)
                    tally.count += 1
                    if not tally.running:
                        break
            assert result.reward == len(MESSAGE)

    async with AsyncClient(address) as client:
        return await measure(tally, (play() for _ in range(sessions)), seconds)


async def step_recorded(address, sessions, seconds):
    return await step(address, sessions, seconds, record=True)


async def step_many(address, sessions, seconds):
    """The sessions step in groups of 256, and each group waits for its slowest member."""
    tally = Tally()

    async def play(size):
        episodes = [Episode("echo")] * size
        while tally.running:
            group = await client.reset_many(episodes, record=False)
            for _ in range(EPISODE_STEPS):
                moves = [(session, ToolCall("echo", {"message": MESSAGE})) for session in group]
                results = await client.step_many(moves)
                tally.count += size
            assert all(result.reward == len(MESSAGE) for result in results)
            await client.close_many(group)

    async with AsyncClient(address) as client:
        sizes = [min(BATCH, sessions - first) for first in range(0, sessions, BATCH)]
        return await measure(tally, map(play, sizes), seconds)


async def open_and_close(address, sessions, seconds):
    tally = Tally()

    async def churn():
        while tally.running:
            async with client.reset("echo", record=False):
                pass
            tally.count += 1

    async with AsyncClient(address) as client:
        return await measure(tally, (churn() for _ in range(sessions)), seconds)


if __name__ == "__main__":
    main(step, step_recorded, step_many, open_and_close)

"""The workloads through OpenEnv's own client. The address is one URL for each worker."""

import asyncio
import itertools
from time import perf_counter

from openenv.core.generic_client import GenericEnvClient

from tests.load.peers.timing import EPISODE_STEPS, MESSAGE, Tally, main, measure


async def step(urls, sessions, seconds):
    """Connections are made before the clock starts, and each is kept for all its episodes."""
    tally = Tally()
    clients = [GenericEnvClient(url) for url in _spread(urls, sessions)]
    for client in clients:
        await client.connect()

    async def play(client):
        while tally.running:
            await client.reset()
            for _ in range(EPISODE_STEPS):
                began = perf_counter()
                result = await client.step({"message": MESSAGE})
                tally.latencies.append(perf_counter() - began)
                tally.count += 1
                if not tally.running:
                    break
            assert result.reward == len(MESSAGE)

    figures = await measure(tally, map(play, clients), seconds)
    await asyncio.gather(*(client.close() for client in clients))
    return figures


async def open_and_close(urls, sessions, seconds):
    tally = Tally()

    async def churn(url):
        while tally.running:
            async with GenericEnvClient(url) as client:
                await client.reset()
            tally.count += 1

    return await measure(tally, map(churn, _spread(urls, sessions)), seconds)


def _spread(urls, sessions):
    return itertools.islice(itertools.cycle(urls.split(",")), sessions)


if __name__ == "__main__":
    main(step, open_and_close)

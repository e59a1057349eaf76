"""`make soak`: episodes survive killed shards, cut connections and a killed server.

Then waves of sessions come and go, to show that the server's memory levels off.
"""

import asyncio
import contextlib
import random
import sys
import time
from collections import Counter
from dataclasses import replace

import click
import psutil
import uvloop

from stepwire import AsyncClient, Episode, StepwireError, ToolCall
from stepwire.v1.admin_pb2 import SHARD_STATE_READY
from stepwire_service.runtime import LocalSession
from stepwire_service.runtime.loading import load_one
from tests.support.calls import load_reaches, shards_of
from tests.support.proxy import Proxy
from tests.support.servers import ServerProcess

STEPS = 20
ENVS = ("--no-installed", "--env", "echo", "--env", "dataops")


def undisturbed(env, seed):
    """An episode of exactly 20 steps, played in this process, with its digest."""
    session = LocalSession(load_one(env), seed=seed, max_steps=STEPS)
    if env == "dataops":
        solved = LocalSession(load_one(env), seed=seed)
        solved.solve()
        session.step(ToolCall("ddl", {"sql": "CREATE TABLE tally (n)"}))
        for action in solved.episode.actions[:-1][: STEPS - 4]:
            session.step(action)
        # A step that was lost or doubled would change every later count.
        filler = ["INSERT INTO tally VALUES (random())", "SELECT count(*), max(n) FROM tally"]
        while not session.done:
            turn = len(session.episode.actions) % 2
            session.step(ToolCall(("ddl", "query")[turn], {"sql": filler[turn]}))
    else:
        session.solve()
    assert len(session.episode.actions) == STEPS
    return session.episode


async def soak(server, sessions, cases, shard_kills, cuts, seed=0):
    """Play every session at once. Faults come at seeded points of progress, not of time."""
    rng = random.Random(seed)
    scripts = [undisturbed(env, case) for case in range(cases) for env in ("echo", "dataops")]
    faults = ["shard"] * shard_kills + ["cut"] * cuts
    plan = sorted([(rng.uniform(0.02, 0.9), fault) for fault in faults] + [(0.5, "server")])
    outcomes, caused, steps = Counter(), Counter(), 0

    async def play(session, script):
        nonlocal steps
        try:
            async with session:
                for index, action in enumerate(script.actions, 1):
                    assert (await session.step(action)).index == index
                    steps += 1
                outcomes["same digest" if session.digest == script.digest else "WRONG DIGEST"] += 1
        except StepwireError as error:
            outcomes[f"{error.reason}: {error}"] += 1

    async def disturb():
        for share, fault in plan:
            while steps < share * sessions * STEPS:
                await asyncio.sleep(0.005)
            if fault == "server":
                server.kill()
                await asyncio.to_thread(server.start)
            elif fault == "cut":
                proxy.cut()
            else:
                await kill_a_shard()
            caused[fault] += 1

    async def kill_a_shard():
        # Only the pool's shards: a call that is running at two deaths in a row is rightly blamed.
        while not (ready := [s for s in await shards_of(admin) if s.state == SHARD_STATE_READY]):
            await asyncio.sleep(0.05)
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(rng.choice(ready).pid).kill()

    async with (
        Proxy(server.port) as proxy,
        AsyncClient(proxy.address, retry_for=120) as client,
        AsyncClient(server.address) as admin,
    ):
        chosen = [scripts[number % len(scripts)] for number in range(sessions)]
        opened = await client.reset_many(replace(one, actions=(), digest="") for one in chosen)
        disturbing = asyncio.create_task(disturb())
        await asyncio.gather(*map(play, opened, chosen))
        if steps == sessions * STEPS:
            await disturbing
        disturbing.cancel()
    return outcomes, caused


async def waves(server, sessions, count):
    """The server's memory after each wave. Half of a wave is closed, and half left to expire."""
    memory = []
    async with AsyncClient(server.address) as client:
        for wave in range(count):
            opened = await client.reset_many(
                Episode("dataops" if n % 10 == 0 else "echo", wave * sessions + n)
                for n in range(sessions)
            )
            await client.step_many((session, "a mistake") for session in opened)
            await client.close_many(opened[: sessions // 2])
            await load_reaches(client, sessions=0, calls_in_flight=0)
            memory.append(server.memory_bytes())
    return memory


@click.command()
@click.option("--sessions", default=10_000)
@click.option("--seed", default=0)
def main(sessions, seed):
    with ServerProcess(*ENVS) as server:
        began = time.monotonic()
        outcomes, caused = uvloop.run(soak(server, sessions, 100, 12, 12, seed))
    print(f"{sessions} sessions of {STEPS} steps in {time.monotonic() - began:.0f} s")
    print(f"Faults: {dict(caused)}\nOutcomes: {dict(outcomes)}")

    with ServerProcess(*ENVS, "--idle-timeout", 8) as server:
        memory = uvloop.run(waves(server, sessions, 10))
    print("MiB after each wave:", *(f"{size / 2**20:.0f}" for size in memory))
    print(f"The last wave's memory is {memory[-1] / memory[1]:.1%} of the second's.")
    sys.exit(outcomes != {"same digest": sessions})


if __name__ == "__main__":
    main()

"""The figures of `make bench` that need no peer: real work, many sessions, and start-up."""

import asyncio
import random
import subprocess
import time
from collections import defaultdict
from dataclasses import replace

import psutil

from stepwire import AsyncClient, Episode, StepwireError, ToolCall
from stepwire_service.cli.load import Load
from stepwire_service.cli.output import progress
from stepwire_service.runtime.loading import load_one
from stepwire_service.runtime.local import LocalSession, reference_episodes
from tests.load.peers.bare_grpc import median_round_trip
from tests.load.peers.timing import EPISODE_STEPS, MESSAGE
from tests.load.soak import undisturbed
from tests.support.servers import STEPWIRE, ServerProcess

ECHO = ToolCall("echo", {"message": MESSAGE})
CASES = 1400
"""More than a shard's caches hold, so that every reset builds its case, on both sides."""


async def measure(rounds, seconds):
    """Each figure's value in each round."""
    references = list(reference_episodes("dataops", range(CASES)))
    padded = [undisturbed("dataops", seed) for seed in range(200)]
    parts = [
        lambda: start_up(),
        lambda: bare_grpc(seconds),
        lambda: real_work(references, 2 * seconds),
        lambda: many_sessions(100_000, seconds),
        lambda: thinking_sessions(padded, 10_000),
    ]
    figures = defaultdict(list)
    with progress("Scaling", rounds * len(parts)) as advance:
        for part in parts * rounds:
            for name, value in (await part()).items():
                figures[name].append(value)
            advance(1)
    return figures


async def start_up():
    began = time.perf_counter()
    subprocess.run([*STEPWIRE, "--help"], check=True, capture_output=True)
    helped = time.perf_counter()
    with ServerProcess():
        return {"--help, s": helped - began, "serve until ready, s": time.perf_counter() - helped}


async def bare_grpc(seconds):
    return {"Median round trip of a bare gRPC stream, ms": 1000 * await median_round_trip(seconds)}


async def real_work(scripts, seconds):
    dataops, steps, began = load_one("dataops"), 0, time.perf_counter()
    for script in scripts:
        session = LocalSession(dataops, seed=script.seed)
        steps += len([session.step(action) for action in script.actions])
        if time.perf_counter() - began > seconds:
            break
    in_process = steps / (time.perf_counter() - began)
    with ServerProcess() as server:
        async with AsyncClient(server.address) as client:
            await Load(client, scripts[::-1], 128).run("play", 1)
            served = await Load(client, scripts, 128).run("play", seconds)
    assert not served.errors, served.errors
    return {
        "dataops in process, steps/s": in_process,
        "dataops on 2 shards, steps/s": served.steps_per_second,
        "dataops on 2 shards over in process": served.steps_per_second / in_process,
    }


async def many_sessions(count, seconds):
    """1,024 players step sessions in turn: first 1,024 of them, and then all of `count`."""

    async def rate(sessions):
        steps, ends_at = 0, time.perf_counter() + seconds

        async def play(mine):
            nonlocal steps
            while time.perf_counter() < ends_at:
                await mine[steps % len(mine)].step(ECHO)
                steps += 1

        await asyncio.gather(*(play(sessions[first::1024]) for first in range(1024)))
        return steps / seconds

    async def open_more(more):
        sessions = []
        for first in range(0, more, 2000):
            batch = [Episode("echo")] * min(2000, more - first)
            sessions += await client.reset_many(batch, record=False)
        return sessions

    with ServerProcess() as server:
        async with AsyncClient(server.address) as client:
            few = await open_more(1024)
            before = cpu_seconds(server)
            few_rate = await rate(few)
            spent = {part: now - before[part] for part, now in cpu_seconds(server).items()}
            await client.close_many(few)
            empty = server.memory_bytes()
            many = await open_more(count)
            await client.step_many((session, ECHO) for session in many[:1024])
            each = (server.memory_bytes() - empty) / count
            many_rate = await rate(many)
    return {
        **{f"CPU for a step, {p}, µs": 1e6 * s / (few_rate * seconds) for p, s in spent.items()},
        f"{count:,} echo sessions, KB each": each / 1000,
        f"{count:,} echo sessions, share of the rate at 1,024": many_rate / few_rate,
    }


def cpu_seconds(server):
    front = psutil.Process(server.process.pid)
    parts = {"client": [psutil.Process()], "front": [front], "shards": front.children()}
    return {part: sum(sum(p.cpu_times()[:2]) for p in group) for part, group in parts.items()}


async def thinking_sessions(scripts, count, think=5.0, ramp=20.0, window=10.0):
    """Sessions begin over `ramp` seconds, and steps are timed once all of them are in play."""
    rng, latencies, errors = random.Random(0), [], []

    async def play(script):
        await asyncio.sleep(rng.uniform(0, ramp))
        try:
            async with client.resume(replace(script, actions=(), digest="")) as session:
                for action in script.actions[:EPISODE_STEPS]:
                    await asyncio.sleep(rng.uniform(0, 2 * think))
                    began = time.perf_counter()
                    await session.step(action)
                    latencies.append(time.perf_counter() - began)
        except StepwireError as error:
            errors.append(error)

    with ServerProcess() as server:
        async with AsyncClient(server.address, retry_for=0) as client:
            players = [asyncio.create_task(play(scripts[n % len(scripts)])) for n in range(count)]
            await asyncio.sleep(ramp)
            latencies.clear()
            await asyncio.sleep(window)
            timed, failed = sorted(latencies), len(errors)
            for player in players:
                player.cancel()
            await asyncio.wait(players)
    return {
        f"{count:,} thinking dataops sessions, steps/s": len(timed) / window,
        f"{count:,} thinking dataops sessions, p99 ms": 1000 * timed[len(timed) * 99 // 100],
        f"{count:,} thinking dataops sessions, errors": failed,
    }

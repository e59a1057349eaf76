"""Hosted environments beside their own API: `make bench-hosted`.

Each OpenEnv environment must first give the same results under both servers. OpenEnv's template is
always among them. Add others with `--openenv module:Class=module:Action` and PYTHONPATH, leaving
out the action for an MCP environment. Each server runs environments in one process.
"""

import argparse
import asyncio
import itertools
import tempfile
import time
from functools import partial

import gymnasium as gym
import psutil
from openenv.core.generic_client import GenericEnvClient

from stepwire import AsyncClient, ToolCall
from stepwire.adapters import Source
from stepwire.adapters.gymnasium import StepwireVectorEnv
from tests.hosting.openenv import peer
from tests.support.servers import ServerProcess

EPISODE_STEPS = 50
SCRIPTS = 16


def cpu_seconds(pid):
    root = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:2]) for each in [root, *root.children(recursive=True)])


def report(label, steps, seconds, server_seconds=None):
    cost = "" if server_seconds is None else f"{server_seconds / steps * 1e6:8.0f} µs of server CPU"
    print(f"  {label:<44}{steps / seconds:9,.0f} steps/s{cost}", flush=True)


async def on_openenv(env, url, scripts):
    """One connection, kept for all its episodes."""
    async with GenericEnvClient(url) as client:
        for seed, script in scripts:
            await client.reset(seed=seed)
            for call in script:
                result = await client.step(env.their_form(call))
                yield
                if result.done:
                    break


async def on_stepwire(client, name, scripts):
    for seed, script in scripts:
        async with client.reset(name, seed=seed, record=False) as session:
            for call in script:
                result = await session.step(ToolCall(call.name, call.arguments_json))
                yield
                if result.done:
                    break


async def measure(label, player, scripts, sessions, pid, seconds):
    steps, running = 0, True

    async def play():
        nonlocal steps
        episodes = itertools.takewhile(lambda _: running, itertools.cycle(enumerate(scripts)))
        async for _ in player(episodes):
            steps += 1

    players = asyncio.gather(*(play() for _ in range(sessions)))
    await asyncio.sleep(1)
    steps, began, cpu = 0, time.perf_counter(), cpu_seconds(pid)
    await asyncio.sleep(seconds)
    report(label, steps, time.perf_counter() - began, cpu_seconds(pid) - cpu)
    running = False
    await players


async def bench_openenv(environments, server, options):
    with peer.openenv_server(environments) as (process, urls):
        async with AsyncClient(server.address) as client:
            for env, url in urls.items():
                name = env.spec.name
                same = await peer.compare(env, url, client, range(options.seeds), EPISODE_STEPS)
                concurrent = env.spec.env_class.original.SUPPORTS_CONCURRENT_SESSIONS
                sessions = options.sessions if concurrent else 1
                print(
                    f"{name}: equal in {same} steps of {options.seeds} seeds. {sessions} at once:"
                )
                scripts = [env.script(seed, EPISODE_STEPS) for seed in range(SCRIPTS)]
                sides = [("OpenEnv", partial(on_openenv, env, url), process.pid)]
                for label, served in hosted_forms(env):
                    player = partial(on_stepwire, client, served.rpartition("name=")[2])
                    sides.append((label, player, server.process.pid))
                for label, player, pid in sides:
                    await measure(label, player, scripts, sessions, pid, options.seconds)


def hosted_forms(env):
    name = env.spec.name
    yield "Stepwire", f"openenv:{env.target},name={name}"
    if env.action != peer.MCP_ACTION:
        yield "Stepwire, blocking=false", f"openenv:{env.target},blocking=false,name={name}_inline"


def bench_gymnasium(server, seconds):
    source = Source(env="CartPole-v1", address=server.address, record=False)
    print("CartPole-v1 at random, with its resets:")
    for label, make in (
        ("SyncVectorEnv of 256, in process", lambda: gym.make_vec("CartPole-v1", 256, "sync")),
        ("StepwireVectorEnv of 1", lambda: StepwireVectorEnv(source, 1)),
        ("StepwireVectorEnv of 256", lambda: StepwireVectorEnv(source, 256)),
    ):
        envs = make()
        envs.reset(seed=0)
        steps, began, cpu = 0, time.perf_counter(), cpu_seconds(server.process.pid)
        while (took := time.perf_counter() - began) < seconds:
            envs.step(envs.action_space.sample())
            steps += envs.num_envs
        served = isinstance(envs, StepwireVectorEnv)
        report(label, steps, took, cpu_seconds(server.process.pid) - cpu if served else None)
        envs.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--openenv", action="append", default=[], metavar="CLASS[=ACTION]")
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--sessions", type=int, default=64)
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        environments = [peer.write_template(folder)]
        environments += [peer.Published(*pair.split("=")) for pair in options.openenv]
        specs = [spec for env in environments for _, spec in hosted_forms(env)]
        flags = [f"--env={spec}" for spec in (*specs, "gymnasium:CartPole-v1")]
        with ServerProcess("--no-installed", "--shards=1", *flags, **peer.search_path()) as server:
            asyncio.run(bench_openenv(environments, server, options))
            bench_gymnasium(server, options.seconds)


if __name__ == "__main__":
    main()

"""Hosted environments beside their own API: `make bench-hosted`.

Each OpenEnv environment must first give the same results under both servers. OpenEnv's template is
always among them. Add others with `--openenv module:Class=module:Action` and PYTHONPATH, leaving
out the action for an MCP environment. Each server runs environments in one process.
"""

import argparse
import asyncio
import contextlib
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
from stepwire_service.runtime import LocalSession
from tests.hosting.openenv import peer
from tests.support.servers import ServerProcess

EPISODE_STEPS = 50
SCRIPTS = 4


def cpu_seconds(pid):
    root = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:2]) for each in [root, *root.children(recursive=True)])


def report(label, steps, seconds, server_seconds=None):
    cost = (
        ""
        if server_seconds is None
        else f"{server_seconds / max(steps, 1) * 1e6:8.0f} µs of server CPU"
    )
    print(f"  {label:<44}{steps / seconds:9,.0f} steps/s{cost}", flush=True)


def accepted_calls(env, seed):
    """A random episode without the calls that were refused, which OpenEnv's client would raise."""
    calls = []
    with LocalSession(env.spec, seed=seed, max_steps=10_000) as session:
        for call in env.script(seed, 10 * EPISODE_STEPS):
            if not session.step(call).observation.is_error:
                calls.append(call)
            if session.done or len(calls) == EPISODE_STEPS:
                break
    return calls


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
    """The clock starts once every player has taken a step."""
    steps, running, all_playing = 0, True, asyncio.Barrier(sessions + 1)

    async def play():
        nonlocal steps
        async with contextlib.aclosing(player(itertools.cycle(enumerate(scripts)))) as playing:
            await anext(playing)
            await all_playing.wait()
            while running:
                await anext(playing)
                steps += 1

    async with asyncio.TaskGroup() as players:
        for _ in range(sessions):
            players.create_task(play())
        await all_playing.wait()
        began, cpu = time.perf_counter(), cpu_seconds(pid)
        await asyncio.sleep(seconds)
        report(label, steps, time.perf_counter() - began, cpu_seconds(pid) - cpu)
        running = False


async def bench_openenv(scripts, server, options):
    with peer.openenv_server(list(scripts)) as (process, urls):
        async with AsyncClient(server.address) as client:
            for env, url in urls.items():
                name = env.spec.name
                same = await peer.compare(env, url, client, range(options.seeds), EPISODE_STEPS)
                concurrent = env.spec.env_class.original.SUPPORTS_CONCURRENT_SESSIONS
                sessions = options.sessions if concurrent else 1
                print(
                    f"{name}: equal in {same} steps of {options.seeds} seeds. {sessions} at once:"
                )
                sides = [("OpenEnv", partial(on_openenv, env, url), process.pid)]
                for label, served in hosted_forms(env):
                    player = partial(on_stepwire, client, served.rpartition("name=")[2])
                    sides.append((label, player, server.process.pid))
                for label, player, pid in sides:
                    await measure(label, player, scripts[env], sessions, pid, options.seconds)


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
        scripts = {env: [accepted_calls(env, n) for n in range(SCRIPTS)] for env in environments}
        specs = [spec for env in environments for _, spec in hosted_forms(env)]
        flags = [f"--env={spec}" for spec in (*specs, "gymnasium:CartPole-v1")]
        with ServerProcess("--no-installed", "--shards=1", *flags, **peer.search_path()) as server:
            asyncio.run(bench_openenv(scripts, server, options))
            bench_gymnasium(server, options.seconds)


if __name__ == "__main__":
    main()

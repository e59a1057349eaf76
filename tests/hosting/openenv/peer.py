"""OpenEnv's own server as the judge of a hosted environment. As a script, it is that server."""

import contextlib
import os
import pkgutil
import random
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from stepwire_service.check.policies import RandomPlay
from stepwire_service.runtime.loading import load_one
from stepwire_service.runtime.spec import EnvSpec

OFFLINE = {"GRADIO_ANALYTICS_ENABLED": "False", "FASTMCP_CHECK_FOR_UPDATES": "off"}
MCP_ACTION = "openenv.core.env_server:CallToolAction"
os.environ.update(OFFLINE)


@dataclass(frozen=True)
class Published:
    """An environment's class and its action's class, each as `module:Class`."""

    target: str
    action: str = MCP_ACTION

    @property
    def spec(self):
        return EnvSpec(load_one(f"openenv:{self.target}"))

    def script(self, seed, steps):
        """Random calls that fit its tools."""
        player = RandomPlay(self.spec, random.Random(seed))
        return [player.action("some words to say, and 1 2 3 60") for _ in range(steps)]

    def their_form(self, call):
        if self.action != MCP_ACTION:
            return call.arguments
        return {"type": "call_tool", "tool_name": call.name, "arguments": call.arguments}


def write_template(folder):
    """Make the package that `openenv init` makes, without the lock file that it would resolve."""
    from openenv.cli.commands import init

    package = Path(folder, "starter")
    replacements = init._create_template_replacements("starter")
    init._copy_template_directory(
        "openenv.cli.templates.openenv_env", "", package, replacements, "starter"
    )
    sys.path.append(str(folder))
    return Published(
        "starter.server.starter_environment:StarterEnvironment", "starter.models:StarterAction"
    )


def search_path():
    return {"PYTHONPATH": os.pathsep.join(sys.path)}


@contextlib.contextmanager
def openenv_server(environments):
    """Yields the server's process, and a URL for each environment."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        pairs = [f"{env.target}={env.action}" for env in environments]
        with subprocess.Popen(
            [sys.executable, "-m", __name__, str(listener.fileno()), *pairs],
            pass_fds=[listener.fileno()],
            stdout=subprocess.PIPE,
            env=os.environ | search_path(),
        ) as process:
            try:
                assert process.stdout.readline(), "OpenEnv's server did not start."
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
                yield process, {env: f"{url}/{place}" for place, env in enumerate(environments)}
            finally:
                process.kill()


async def compare(env, url, client, seeds, steps=10):
    """Play the same calls on both servers, and assert equal results. Gives the steps compared."""
    from openenv.core.generic_client import GenericEnvClient

    compared, name = 0, env.spec.name
    for seed in seeds:
        async with GenericEnvClient(url) as theirs, client.reset(name, seed=seed) as session:
            first = await theirs.reset(seed=seed)
            assert session.observation.data["observation"] == first.observation
            for call in env.script(seed, steps):
                ours = await session.step(call)
                try:
                    expected = await theirs.step(env.their_form(call))
                except RuntimeError:
                    assert ours.observation.is_error
                    continue
                assert ours.observation.data["observation"] == expected.observation
                assert (ours.reward, ours.terminated) == (expected.reward or 0, expected.done)
                compared += 1
                if ours.done:
                    break
    return compared


def serve(descriptor, *pairs):
    import uvicorn
    from fastapi import FastAPI
    from openenv.core.env_server import Observation, create_app

    app = FastAPI()
    for place, pair in enumerate(pairs):
        env, action = map(pkgutil.resolve_name, pair.split("="))
        most = 1024 if getattr(env, "SUPPORTS_CONCURRENT_SESSIONS", False) else 1
        app.mount(f"/{place}", create_app(env, action, Observation, max_concurrent_envs=most))
    print("ready", flush=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", access_log=False))
    server.run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    serve(*sys.argv[1:])

"""Running a stack's own servers and commands on loopback."""

import contextlib
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from tests.support.servers import clean_environment


@contextlib.contextmanager
def serving(app):
    """Serve an ASGI app from a thread, and give its URL."""
    import uvicorn

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(30)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=240):
    give_up_at = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < give_up_at, "It never happened."
        time.sleep(0.05)
    return outcome


def with_our_commands(**variables):
    """Variables under which this virtual environment's commands come first."""
    environment = clean_environment(**variables)
    return environment | {"PATH": f"{Path(sys.executable).parent}:{environment['PATH']}"}


def run_shell(script, folder, **variables):
    """Run commands as a user would, and give what they printed."""
    done = subprocess.run(
        ["bash", "-euc", script],
        cwd=folder,
        env=with_our_commands(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout

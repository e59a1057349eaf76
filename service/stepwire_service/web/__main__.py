"""The web process's life: serve on the launcher's socket until standard input ends."""

import contextlib
import json
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator

import uvicorn
import uvloop

from stepwire_service import logs
from stepwire_service.web.app import create_app
from stepwire_service.web.launcher import READY, STOP_SECONDS
from stepwire_service.web.settings import WebSettings


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        os.write(sys.stdout.fileno(), READY)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Nobody reads that pipe any more.


def main(descriptor: int) -> None:
    # Ctrl-C and service managers signal every process at once, and the server says when we stop.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: None)
    orders = json.loads(sys.stdin.readline())
    settings = WebSettings(**orders["settings"])
    logs.configure(settings.log_level, settings.log_format)
    config = uvicorn.Config(
        create_app(settings, orders["address"]),
        ws="none",
        lifespan="on",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,  # Otherwise a local caller could name any address as its own.
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    threading.Thread(target=_follow_the_front, args=[server], daemon=True).start()
    uvloop.run(server.serve([socket.socket(fileno=descriptor)]))


def _follow_the_front(server: uvicorn.Server) -> None:
    os.read(0, 1)
    server.should_exit = True
    time.sleep(STOP_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]))

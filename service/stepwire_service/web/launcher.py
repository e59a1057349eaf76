"""Starts the web process and keeps it running. This is all of the web view that the front loads.

The process gets its listening socket by descriptor, and its settings as one line of standard
input. It stops when that input ends, so it cannot outlive a server that is killed.
"""

import asyncio
import contextlib
import ipaddress
import json
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator
from dataclasses import asdict
from importlib.util import find_spec

from stepwire_service.web.settings import WebError, WebSettings

log = logging.getLogger(__name__)

READY = b"ready\n"
STOP_SECONDS = 5.0
_START_SECONDS = 120.0
_LONGEST_PAUSE_SECONDS = 30.0
_BACKLOG = 2048


@contextlib.asynccontextmanager
async def launch(settings: WebSettings, address: str) -> AsyncIterator[str]:
    """Serve HTTP for the length of the block, and yield the URL. Raises WebError if it cannot.

    Args:
        address: Where the gRPC server listens without TLS, as "HOST:PORT" or "unix:PATH".
    """
    _require_extra("web", "--http-port", "fastapi", "jinja2", "uvicorn")
    if settings.baseline_url:
        _require_extra("rollout", "--baseline-url", "openai")
    with _listen(settings) as listener:
        child = _Child(settings, _dialable(address), listener)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(child.stop)
            await child.start()
            stack.callback(asyncio.create_task(child.keep_running()).cancel)
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            where = _dialable(f"{host}:{listener.getsockname()[1]}")
            yield f"{'https' if settings.tls_cert else 'http'}://{where}"


class _Child:
    def __init__(self, settings: WebSettings, address: str, listener: socket.socket) -> None:
        orders = {"address": address, "settings": asdict(settings)}
        self._orders = json.dumps(orders, default=str).encode() + b"\n"
        self._descriptor = listener.fileno()
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> None:
        self._process = process = await asyncio.create_subprocess_exec(
            # -P, so that a file in the working directory cannot stand in for a library.
            *(sys.executable, "-P", "-m", "stepwire_service.web", str(self._descriptor)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            pass_fds=[self._descriptor],
            # The server's tokens may be among these, and the web process holds none.
            env={k: v for k, v in os.environ.items() if not k.startswith("STEPWIRE_")},
        )
        assert process.stdin is not None
        assert process.stdout is not None
        process.stdin.write(self._orders)
        with contextlib.suppress(TimeoutError):
            if await asyncio.wait_for(process.stdout.readline(), _START_SECONDS) == READY:
                return
        await self.stop()
        raise WebError("The web process did not start. Its own log lines, above, say why.")

    async def keep_running(self) -> None:
        """Start it again whenever it dies. Meanwhile, requests wait on the listening socket."""
        pause = 0.5
        while self._process:
            status = await self._process.wait()
            log.error("The web process died, and will restart.", extra={"status": status})
            await asyncio.sleep(pause)
            try:
                await self.start()
                pause = 0.5
            except (WebError, OSError):
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)

    async def stop(self) -> None:
        if (process := self._process) is None:
            return
        assert process.stdin is not None
        process.stdin.close()
        try:
            await asyncio.wait_for(process.wait(), STOP_SECONDS + 1)
        except TimeoutError:
            process.kill()
            await process.wait()


def _require_extra(extra: str, flag: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise WebError(f"{flag} needs {', '.join(missing)}: pip install 'stepwire[{extra}]'.")


def _listen(settings: WebSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server(
            (settings.host, settings.http_port), family=family, backlog=_BACKLOG
        )
    except OSError as error:
        cause = os.strerror(error.errno) if (error.errno or 0) > 0 and error.errno else error
        raise WebError(
            f"Cannot serve HTTP on port {settings.http_port}: {cause}. Choose another --http-port."
        ) from error


def _dialable(address: str) -> str:
    """Loopback in place of "every interface", which can be listened on and not called."""
    host, _, port = address.rpartition(":")
    with contextlib.suppress(ValueError):
        if (number := ipaddress.ip_address(host.strip("[]"))).is_unspecified:
            return f"127.0.0.1:{port}" if number.version == 4 else f"[::1]:{port}"
    return address

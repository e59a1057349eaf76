"""gRPC health, kept in step with the parts of the server."""

import asyncio
from collections.abc import Callable
from typing import Any

from grpc_health.v1 import health, health_pb2

_CHECK_SECONDS = 0.05
_STATUS = health_pb2.HealthCheckResponse


class Health:
    """Each name in `checks` is SERVING while its function says so, and until the server drains."""

    def __init__(self) -> None:
        self.servicer: Any = health.aio.HealthServicer()
        self.checks: dict[str, Callable[[], bool]] = {}
        self._published: dict[str, bool] = {}

    async def publish(self) -> None:
        for name, check in self.checks.items():
            if (well := check()) != self._published.get(name):
                self._published[name] = well
                await self.servicer.set(name, _STATUS.SERVING if well else _STATUS.NOT_SERVING)

    async def keep_current(self) -> None:
        """Runs until cancelled."""
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await self.publish()

    async def stop_serving(self) -> None:
        await self.servicer.enter_graceful_shutdown()

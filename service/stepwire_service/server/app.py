"""Puts a server together, and takes it apart without losing a call."""

import asyncio
import contextlib
import gc
import logging
import signal
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, cast

import grpc
import prometheus_client
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from stepwire.v1 import admin_pb2, admin_pb2_grpc, environment_pb2, environment_pb2_grpc
from stepwire_service.pool.supervisor import Supervisor
from stepwire_service.pool.table import SessionTable
from stepwire_service.server import listening
from stepwire_service.server.access import Access
from stepwire_service.server.admin_service import AdminService
from stepwire_service.server.desk import Desk
from stepwire_service.server.environment_service import EnvironmentService
from stepwire_service.server.health import Health
from stepwire_service.server.metrics import Metrics
from stepwire_service.server.settings import ServerSettings, StartError, host_and_port

log = logging.getLogger(__name__)

_CLEANUP_SECONDS = 10.0
_LAST_WRITES_SECONDS = 1.0
_SERVICES = [
    service.full_name
    for module in (environment_pb2, admin_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]


@dataclass(frozen=True, slots=True)
class Server:
    """Where a server is listening."""

    address: str
    metrics_address: str | None


async def serve(settings: ServerSettings, on_ready: Callable[[Server], None]) -> None:
    """Serve until SIGTERM or Ctrl-C, then drain. A second signal cuts the drain short."""
    loop = asyncio.get_running_loop()
    stop, hurry = asyncio.Event(), asyncio.Event()
    ready = False
    task = asyncio.current_task()
    assert task is not None

    def on_signal() -> None:
        if not ready:
            task.cancel()
        (hurry if stop.is_set() else stop).set()

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal)
    with contextlib.suppress(asyncio.CancelledError):
        async with running(settings, hurry) as server:
            ready = True
            # Start-up's objects live for good, and a step's die young: little is left to collect.
            gc.freeze()
            gc.set_threshold(50_000, 20, 100)
            on_ready(server)
            await stop.wait()


@contextlib.asynccontextmanager
async def running(
    settings: ServerSettings, hurry: asyncio.Event | None = None
) -> AsyncIterator[Server]:
    """A server for the length of the block. Raises StartError or LoadError if it cannot start.

    At the end it drains, and waits for running calls unless `hurry` is set.
    """
    access = Access(settings)
    hurry = hurry or asyncio.Event()
    async with contextlib.AsyncExitStack() as stack:
        server = grpc.aio.server(options=listening.options(settings))
        port = listening.bind(server, settings)
        stack.push_async_callback(server.stop, _LAST_WRITES_SECONDS)

        supervisor = Supervisor(settings.shards, settings.shard)
        stack.push_async_callback(supervisor.stop)
        await supervisor.start()

        table = SessionTable(supervisor, settings.table)
        desk = Desk(table)
        metrics = Metrics(table, supervisor)
        metrics_address = _export(metrics, settings, stack)
        health = _health_of(supervisor)
        await health.publish()

        environments = EnvironmentService(desk, access, settings.shard.message_bytes)
        environment_pb2_grpc.add_EnvironmentServiceServicer_to_server(
            cast(Any, environments), server
        )
        admin = AdminService(desk, supervisor, access)
        admin_pb2_grpc.add_AdminServiceServicer_to_server(cast(Any, admin), server)
        health_pb2_grpc.add_HealthServicer_to_server(health.servicer, server)
        health_name = health_pb2.DESCRIPTOR.services_by_name["Health"].full_name
        reflection.enable_server_reflection(
            [*_SERVICES, health_name, reflection.SERVICE_NAME], server
        )

        for chore in (table.expire_idle_sessions(), metrics.sample(), health.keep_current()):
            _keep_running(chore, stack)
        await server.start()
        stack.push_async_callback(_drain, desk, health, settings.drain_seconds, hurry)
        yield Server(host_and_port(settings.host, port), metrics_address)


def _health_of(supervisor: Supervisor) -> Health:
    health, slots = Health(), supervisor.slots
    for name in ("", *_SERVICES):
        health.checks[name] = lambda: not all(slot.crash_looping for slot in slots)
    health.checks["stepwire.shards"] = lambda: all(slot.healthy for slot in slots)
    return health


def _export(
    metrics: Metrics, settings: ServerSettings, stack: contextlib.AsyncExitStack
) -> str | None:
    if settings.metrics_port is None:
        return None
    try:
        http, _ = prometheus_client.start_http_server(
            settings.metrics_port, settings.host, metrics.registry
        )
    except OSError as error:
        raise StartError(
            f"Cannot serve metrics on port {settings.metrics_port}: {error.strerror}. "
            "Choose another --metrics-port."
        ) from error
    stack.callback(http.server_close)
    stack.push_async_callback(asyncio.to_thread, http.shutdown)
    return host_and_port(settings.host, http.server_port)


def _keep_running(chore: Coroutine[Any, Any, None], stack: contextlib.AsyncExitStack) -> None:
    stack.callback(asyncio.create_task(chore).cancel)


async def _drain(desk: Desk, health: Health, seconds: float, hurry: asyncio.Event) -> None:
    roster = desk.table.roster

    async def wait_for_calls(most_seconds: float) -> None:
        give_up_at = time.monotonic() + most_seconds
        while roster.calls_in_flight and time.monotonic() < give_up_at and not hurry.is_set():
            await asyncio.sleep(0.01)

    desk.draining = True
    await health.stop_serving()
    log.info("Draining", extra={"sessions": len(roster.sessions), "calls": roster.calls_in_flight})
    await wait_for_calls(seconds)
    desk.table.evict_all()
    desk.drained.set()
    await wait_for_calls(min(seconds, _CLEANUP_SECONDS))

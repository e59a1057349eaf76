"""Fixtures that give every test a real server."""

import contextlib

import grpc
import pytest
from hypothesis import HealthCheck, settings

from stepwire import AsyncClient
from stepwire.v1.environment_pb2_grpc import EnvironmentServiceStub
from tests.support.calls import Files
from tests.support.servers import ServerProcess

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

PROBES = ("--env", "tests/support/probes.py")
ONLY_PROBES = ("--no-installed", "--env", "echo", *PROBES)


@pytest.fixture(scope="session")
def server():
    """A shared server with every built-in environment and the probes. Do it no harm."""
    with ServerProcess(*PROBES) as shared:
        yield shared


@pytest.fixture
def start_server():
    """Starts a server with the given flags of `stepwire serve`, for this test alone."""
    with contextlib.ExitStack() as servers:
        yield lambda *flags, **variables: servers.enter_context(ServerProcess(*flags, **variables))


@pytest.fixture
def start_probes(start_server):
    """The same, with only `echo` and the probes, which starts sooner."""
    return lambda *flags, **variables: start_server(*ONLY_PROBES, *flags, **variables)


@pytest.fixture
async def client(server):
    async with AsyncClient(server.address) as connected:
        yield connected


@pytest.fixture
async def stub(server):
    """The generated stub alone, as a client in another language would have."""
    async with grpc.aio.insecure_channel(server.address) as channel:
        yield EnvironmentServiceStub(channel)


@pytest.fixture
def files(tmp_path):
    """A gate and a journal for a probe. The gate opens at the end, so no shard is left waiting."""
    yield (made := Files(tmp_path))
    made.open_gate()

"""Each folder here but `core` tests one stack, in a virtual environment that has it."""

import os
from pathlib import Path

import pytest

from stepwire import Client
from stepwire.adapters import Source
from tests.adapters.scenario import Scenario, SealedRun, live_sessions
from tests.support import servers

# As in real use, the server has a virtual environment of its own, and none of the stack's pins.
servers.STEPWIRE[0] = os.environ.get("SERVER_PYTHON", servers.STEPWIRE[0])

_STACKS = os.environ.get("ADAPTER_STACKS", "").split()

collect_ignore = [
    folder.name
    for folder in Path(__file__).parent.iterdir()
    if folder.is_dir() and folder.name not in ("core", *_STACKS)
]


@pytest.fixture(scope="session")
def icu(server):
    return Scenario.icu(server.address)


@pytest.fixture(scope="session")
def structured(server):
    return Scenario.structured(server.address)


@pytest.fixture
def frees_sessions(server):
    """Fails a test that leaves a session behind."""
    with Client(server.address) as client:
        before = live_sessions(client)
        yield
        assert live_sessions(client, settling_to=before) <= before


@pytest.fixture(params=["whole", "cut_short", "over_budget", "text"])
def scenario(request, icu):
    """Each way that an episode can go. The trainer is to stop after the last of its actions."""
    match request.param:
        case "cut_short":
            return icu.cut()
        case "over_budget":
            return icu.over_budget()
        case "text":
            return request.getfixturevalue("structured")
    return icu


@pytest.fixture
def default_address(server, monkeypatch):
    """Makes the test server the one that a Source means when it names none."""
    monkeypatch.setenv("STEPWIRE_ADDRESS", server.address)


@pytest.fixture
def sealed_run(server):
    return SealedRun(server.address)


@pytest.fixture
def picture(start_server):
    server = start_server("--no-installed", "--env", "tests/adapters/picture.py")
    return Source(env="picture", address=server.address)

"""Each folder here but `core` tests one stack, in a virtual environment that has it."""

import os
from pathlib import Path

import pytest

from stepwire import Client
from tests.adapters.scenario import Scenario, live_sessions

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

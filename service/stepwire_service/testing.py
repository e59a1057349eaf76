"""Testing environments with pytest. Turn the fixtures on in a test module or the top conftest.py:

pytest_plugins = ["stepwire_service.testing"]

PYTEST_DONT_REWRITE
"""

from collections.abc import Iterator, Sequence
from typing import Any

import pytest

from stepwire import Client
from stepwire_service.check import Finding, Plan, check
from stepwire_service.local_server import LocalServer, Servable


@pytest.fixture(scope="module")
def stepwire_envs() -> Sequence[Servable]:
    """The specs or classes to serve. Override it. By default, every installed environment."""
    return ()


@pytest.fixture(scope="module")
def stepwire_server(stepwire_envs: Sequence[Servable]) -> Iterator[LocalServer]:
    """A real server, which the tests of a module share."""
    with LocalServer(*stepwire_envs) as server:
        yield server


@pytest.fixture
def stepwire_client(stepwire_server: LocalServer) -> Iterator[Client]:
    """A blocking client of that server. A failed test's output has what the server logged."""
    before = len(stepwire_server.log())
    with stepwire_server.client() as client:
        yield client
    print(stepwire_server.log()[before:], end="")


def assert_contract(spec: str, **plan: Any) -> list[Finding]:
    """Run `stepwire check`, and fail with its explanations. Takes the keywords of `check.Plan`."""
    __tracebackhide__ = True
    findings = list(check(Plan(str(spec), **plan)))
    if failures := [finding for finding in findings if finding.status == "fail"]:
        raise AssertionError("\n".join(f"{f.env}, {f.rule}: {f.explanation}" for f in failures))
    return findings

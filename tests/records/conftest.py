import pytest

from stepwire_service.records.store import Store
from tests.records import helpers
from tests.records.postgres import fresh_store


@pytest.fixture
def store_url():
    with fresh_store() as url:
        yield url


@pytest.fixture
def store(store_url):
    opened = Store(store_url)
    yield opened
    opened.close()


@pytest.fixture(scope="session")
def guarded():
    """A shared server with tokens. Tests keep apart on it by their models' and panels' names."""
    with fresh_store() as url, helpers.start(url, "--env", "tests/records/vault.py") as server:
        server.store_url = url
        yield server


@pytest.fixture
async def operator(guarded):
    async with helpers.connect(guarded) as client:
        yield client


@pytest.fixture
async def alice(guarded):
    async with helpers.connect(guarded, helpers.ALICE) as client:
        yield client


@pytest.fixture
async def bob(guarded):
    async with helpers.connect(guarded, helpers.BOB) as client:
        yield client

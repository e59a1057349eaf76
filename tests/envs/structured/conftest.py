import pytest

from tests.envs.structured.helpers import model_row, play_row, real_rows, write_rows


@pytest.fixture
def with_model(tmp_path):
    """Starts a session on a one-row dataset that holds the source."""

    def start(source, notation="json", columns=None, **config):
        path = write_rows(tmp_path, [model_row(source, **columns or {})])
        return play_row(path, notation=notation, **config)

    return start


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    return real_rows(tmp_path_factory.mktemp("real"))

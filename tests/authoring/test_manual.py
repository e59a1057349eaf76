"""The examples in docs/environments.md. Its package is built and installed for real."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import Field

from stepwire import Client, ToolCall
from stepwire_service.runtime import LocalSession
from stepwire_service.testing import assert_contract

PAGE = Path(__file__).parents[2] / "docs" / "environments.md"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGE.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "guess.py").write_text(blocks("python")[0])
    (folder / "pyproject.toml").write_text(blocks("toml")[0])
    return folder


def test_an_installed_package_is_served_with_no_flag(project, tmp_path, start_server):
    site = tmp_path / "site"
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", *install, "--target", site, project], check=True)
    (project / "guess.py").unlink()

    server = start_server("--shards", "1", PYTHONPATH=str(site))
    with Client(server.address) as client, client.reset("guess", seed=0) as session:
        assert session.step(ToolCall("guess", {"number": 0})).observation.text == "Too low."
        assert "echo" in [info.name for info in client.environments()]


@pytest.mark.slow
def test_the_first_example_keeps_the_contract(project):
    assert_contract(project / "guess.py")


def test_the_examples_run_as_written():
    names = {"__name__": "__main__", "Field": Field, "LocalSession": LocalSession}
    exec("from stepwire import *\nfrom stepwire_service import *", names)
    for block in blocks("python"):
        exec(block, names)
    assert names["result"].observation.text == "Too high."

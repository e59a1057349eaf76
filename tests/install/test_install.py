"""An install outside the checkout serves, and plays the README's example to a score of 1."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import clean_environment

CHECKOUT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
PYTHONS = {"3.11": sys.executable, "3.13": CHECKOUT / ".venvs/python3.13/bin/python"}
FLOORS = re.findall(r'"(grpcio|protobuf)>=([\d.]+)', (CHECKOUT / "pyproject.toml").read_text())
PINS = {"lowest": [f"{name}=={version}" for name, version in FLOORS], "newest": []}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([UV, "build", "--quiet", "--out-dir", folder, CHECKOUT], check=True)
    return next(folder.glob("*.whl"))


def install_and_play(home, python, *requirements):
    subprocess.run([UV, "venv", "--quiet", "--python", python, home / "venv"], check=True)
    python = home / "venv/bin/python"
    subprocess.run([UV, "pip", "install", "--python", python, *requirements], check=True)
    [example] = re.findall(r"```python\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)
    outside = {"cwd": home, "env": clean_environment(PYTHONPATH=""), "text": True}
    serve = [home / "venv/bin/stepwire", "serve", "--port", "0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, **outside) as server:
        try:
            source = example.replace("localhost:50051", server.stdout.readline().split()[-1])
            printed = subprocess.check_output([python, "-W", "error", "-c", source], **outside)
        finally:
            server.terminate()
    assert server.returncode == 0
    return printed.splitlines()[-1]


@pytest.mark.parametrize("pins", PINS)
@pytest.mark.parametrize("version", PYTHONS)
def test_the_wheel(wheel, tmp_path, version, pins):
    assert install_and_play(tmp_path, PYTHONS[version], wheel, *PINS[pins]) == "1.0"


def test_a_git_url(tmp_path):
    assert install_and_play(tmp_path, sys.executable, f"stepwire @ git+file://{CHECKOUT}") == "1.0"

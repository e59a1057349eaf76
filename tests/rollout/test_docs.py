"""The code in docs/rollouts.md runs."""

import ast
import re
from pathlib import Path

from stepwire.rollout import read_dump
from tests.rollout.scripted_model import in_order

PAGE = Path(__file__).parents[2] / "docs" / "rollouts.md"


async def test_the_pages_code_runs(server, model, tmp_path, monkeypatch, capsys):
    code = "\n".join(re.findall(r"^```python\n(.*?)^```$", PAGE.read_text(), re.DOTALL | re.M))
    code = code.replace("http://localhost:8000/v1", model.url)
    code = code.replace("localhost:50051", server.address)
    model.script = in_order("No idea.")
    monkeypatch.chdir(tmp_path)
    await eval(compile(code, PAGE.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {})
    assert [len(group["rollouts"]) for group in read_dump("rollouts")] == [8] * 4
    assert "Interval(mean=0.0" in capsys.readouterr().out

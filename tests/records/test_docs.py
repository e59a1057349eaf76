"""The Python examples in the docs run as written."""

import asyncio
import re
from pathlib import Path

from stepwire.evaluation import Analysis
from tests.records.helpers import ALICE, FINISH, sealed_run


async def run_example(page, server, monkeypatch, folder, **names):
    [code] = re.findall(r"```python\n(.*?)```", Path("docs", page).read_text(), re.DOTALL)
    monkeypatch.chdir(folder)
    await asyncio.to_thread(exec, code.replace("localhost:50051", server.address), names)
    return names


async def test_reading_records(guarded, monkeypatch, tmp_path):
    monkeypatch.setenv("STEPWIRE_TOKEN", ALICE)
    names = await run_example("records.md", guarded, monkeypatch, tmp_path)
    assert names["record"].summary.score == len("hello")


async def test_playing_a_sealed_run(guarded, monkeypatch, tmp_path):
    async with sealed_run(guarded, cases=3) as (_, player):
        given = {"token": player.token, "policy": lambda observation: FINISH}
        await run_example("evaluation.md", guarded, monkeypatch, tmp_path, **given)
    assert Analysis.load(tmp_path / "analysis.json").data["cases"]["finished"] == 3

"""dataops as a trainer meets it: through a real server."""

import pytest

from stepwire import ToolCall
from tests.envs.dataops.helpers import SUBMIT, TASKS, Game, ddl, is_clean_solve, query
from tests.envs.dataops.runaways import COUNT_UP, RUNAWAYS


@pytest.mark.parametrize("task", TASKS)
async def test_a_shard_gives_the_results_of_this_process(client, task):
    local = Game(task, 11, difficulty=1.5)
    async with client.reset("dataops", seed=11, config=local.episode.config) as session:
        assert session.observation == local.observation
        for action, expected in local.reference_steps():
            assert await session.step(action) == expected
        assert is_clean_solve(await session.grade())
    assert (await client.grade(local.episode)).digest == local.digest


async def test_rows_stream_in_pages_ahead_of_the_result(client):
    async with client.reset("dataops", seed=1) as session:
        *pages, result = [
            each async for each in session.stream(query(f"{COUNT_UP} SELECT n FROM r LIMIT 60"))
        ]
    streamed = [row for page in pages for row in page.data["query_results"]]
    assert len(pages) == 3
    assert streamed == result.observation.data["query_results"] == [{"n": n + 1} for n in range(60)]


async def test_no_runaway_costs_a_shard_or_changes_the_database(server, client):
    local = Game()
    shards = {shard.pid for shard in server.shards()}
    async with client.reset("dataops", seed=0, config={"task": 1}, max_steps=100) as session:
        before = (await session.state()).data["tables"]
        for name, (sql, reason) in RUNAWAYS.items():
            seen = (await session.step(ddl(sql.format(t=local.table)))).observation
            assert seen.is_error, name
            assert reason in seen.text, name
        surrogate = ToolCall("query", '{"sql": "SELECT \'\\ud800\'"}')
        assert (await session.step(surrogate)).observation.is_error
        assert (await session.state()).data["tables"] == before
        await session.step(ddl(*local.reference_writes()))
        assert is_clean_solve((await session.step(SUBMIT)).grade)
    assert shards <= {shard.pid for shard in server.shards()}

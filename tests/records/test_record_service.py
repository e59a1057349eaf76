"""What is recorded of play, and who may read it."""

import asyncio
import dataclasses
import time

import pytest

from stepwire import BadRequestError, Budget, BudgetRule, Client, ForbiddenError, NotFoundError
from stepwire.records import AsyncRecords, Record, Records
from tests.records.helpers import FINISH, OPERATOR, play, unique
from tests.support.calls import add, call


async def test_a_record_holds_just_what_its_player_saw(alice):
    began = time.time()
    actions = [add(4, burn=1), "no tool call", call("mirror", text="\0é"), add(7), FINISH]
    session, results = await play(alice, *actions, seed=5, model="<b>m</b>", split="validation")
    record = await AsyncRecords(alice).of_session(session.id)

    assert record.episode == session.episode
    assert (record.system_prompt, record.observation) == (
        session.system_prompt,
        session.observation,
    )
    assert [(s.action, s.result) for s in record.steps] == list(zip(actions, results, strict=True))
    assert record.grade == results[-1].grade == await alice.grade(record.episode)
    s = record.summary
    assert (s.owner, s.model, s.task, s.seed, s.split) == (
        "alice",
        "<b>m</b>",
        "plain",
        5,
        "validation",
    )
    assert (s.finished, s.ranked, s.solved, s.score, s.steps, s.mistakes) == (
        True,
        True,
        True,
        11,
        5,
        1,
    )
    assert (s.total_reward, s.cost.severe) == (11.25, 1)
    assert began <= s.started_at <= s.ended_at <= time.time()
    assert (
        await AsyncRecords(alice).get(s.record_id) == record == Record.from_json(record.to_json())
    )


async def test_an_abandoned_episode_is_graded_as_it_stood_and_does_not_rank(alice):
    session, _ = await play(alice, add(3))
    record = await AsyncRecords(alice).of_session(session.id)
    assert (record.summary.finished, record.summary.ranked) == (False, False)
    assert (record.summary.score, record.grade.done) == (3, False)


async def test_an_episode_that_could_not_be_graded_has_no_score(alice):
    session, _ = await play(alice, add(3, burn=2), config={"fail_in": "grade"})
    record = await AsyncRecords(alice).of_session(session.id)
    assert (record.grade, record.summary.score) == (None, None)
    assert (record.summary.total_reward, record.summary.cost.by_kind) == (3, {"burn": 2})


async def test_an_episode_may_ask_not_to_be_recorded(alice):
    session, _ = await play(alice, FINISH, record=False)
    with pytest.raises(NotFoundError):
        await AsyncRecords(alice).of_session(session.id)


async def test_only_a_task_played_from_its_start_ranks(alice):
    model, records = unique(), AsyncRecords(alice)
    for settings in (
        {"config": {"ending_reward": 1}},
        {"max_steps": 60},
        {"budget": Budget([BudgetRule("none", "burn", 0)])},
    ):
        await play(alice, add(900), FINISH, model=model, **settings)
    async with alice.reset("probe", model=model, config={"ending_reward": 0}) as session:
        await session.step(add(800))
        async with session.fork() as fork:
            await fork.step(FINISH)
        resuming = alice.resume(session.episode, model=model, session_id=session.id, attempt=1)
        async with resuming as resumed:
            await resumed.step(FINISH)

    assert len((await records.page(model=model)).records) == 5
    assert (await records.of_session(fork.id)).summary.forked
    [board] = await records.leaderboard("probe", "plain")
    assert [(r.session_id, r.steps) for r in board.top if r.model == model] == [(session.id, 2)]
    [standing] = [item for item in board.models if item.model == model]
    assert (standing.episodes, dataclasses.astuple(standing.score)) == (1, (800, None, None))


async def test_a_long_episode_is_stored_in_parts_and_read_in_pages(alice, operator):
    actions = [call("mirror", text=str(n), size=400_000) for n in range(14)]
    model = unique()
    session, results = await play(alice, call(model), *actions, add(1), FINISH, model=model)
    record = await AsyncRecords(alice).of_session(session.id)
    assert [step.result for step in record.steps] == results
    assert (record.episode, record.summary.mistakes) == (session.episode, 1)

    async def failing():
        return [item.tool for item in (await AsyncRecords(alice).statistics()).failing_tools]

    assert model in await failing()
    assert await AsyncRecords(operator).prune(model=model, before=time.time()) == 1
    assert model not in await failing()


async def test_a_token_neither_reads_nor_replaces_the_records_of_another(alice, bob, operator):
    session_id, model = unique(), unique()
    session, _ = await play(
        alice, call(model), add(700), FINISH, session_id=session_id, model=model
    )
    hers = await AsyncRecords(alice).of_session(session_id)
    as_bob = AsyncRecords(bob)
    for reading in (as_bob.get(hers.summary.record_id), as_bob.of_session(session_id)):
        with pytest.raises(NotFoundError):
            await reading
    assert not (await as_bob.page(model=model)).records
    assert model not in str(await as_bob.statistics())
    [row] = [r for r in (await as_bob.leaderboard("probe"))[0].top if r.model == model]
    assert (row.score, row.record_id, row.session_id, row.owner, row.seed) == (700, "", "", "", 0)
    with pytest.raises(ForbiddenError):
        await as_bob.prune(before=time.time())

    start = dataclasses.replace(session.episode, actions=(), digest="")
    async with bob.resume(start, session_id=session_id, attempt=5) as his:
        await his.step(FINISH)
    assert await AsyncRecords(alice).of_session(session_id) == hers
    both = (await AsyncRecords(operator).page(session_id=session_id)).records
    assert [record.owner for record in both] == ["bob", "alice"]


async def test_a_bad_request_names_its_cause(alice):
    records = AsyncRecords(alice)
    for asking, cause in [
        (records.page(token="nonsense"), "page_token"),
        (records.page(since=float("nan")), "not a number"),
        (records.page(colour="red"), "colour"),
        (records.get(""), "record_id"),
    ]:
        with pytest.raises(BadRequestError, match=cause):
            await asking


async def test_the_blocking_twin_reads_the_same(guarded, alice):
    model = unique()
    await asyncio.gather(*(play(alice, FINISH, model=model) for _ in range(3)))

    def scan():
        with Client(guarded.address, token=OPERATOR) as client:
            return list(Records(client).scan(model=model))

    assert await asyncio.to_thread(scan) == [r async for r in AsyncRecords(alice).scan(model=model)]
    public = {name for name in vars(AsyncRecords) if not name.startswith("_")}
    assert public <= vars(Records).keys()

import asyncio
import contextlib
import itertools
from dataclasses import replace

import pytest

from stepwire import BadRequestError, Episode
from stepwire.rollout import (
    GaveUpError,
    LengthPenalty,
    Policy,
    RandomPolicy,
    Scoring,
    play_groups,
)
from tests.rollout.helpers import CRASH, PARROT, PROBE, ByMember, add, groups_of, live_sessions
from tests.rollout.scripted_model import in_order


async def test_advantages_are_rewards_less_the_mean_and_cost_is_in_neither(client):
    [group] = await groups_of(client, [PROBE], [add(1)], [add(2, burn=9)], [add(6)])
    assert (group.rewards, group.mean, group.advantages) == ((1, 2, 6), 3, (-2, -1, 3))
    assert not group.uniform


async def test_advantages_can_be_normalized(client):
    plans = [add(2)], [add(4)], [add(6)]
    [group] = await groups_of(client, [PROBE], *plans, scoring=Scoring(normalize=True))
    assert group.advantages == (-1, 0, 1)


async def test_failed_rollouts_keep_their_place_and_stay_out_of_the_mean(client):
    [group] = await groups_of(client, [PROBE], [add(4)], None, [add(100), CRASH], [add(8)])
    assert group.left_out == (None, "failed", "failed", None)
    assert (group.failures, group.mean, group.advantages) == (2, 6, (-2, None, None, 2))


async def test_equal_groups_are_flagged_and_dropped_only_on_request(client):
    plans, seen = ([add(3)], [add(1), add(2, burn=1)]), []
    [kept] = await groups_of(client, [PROBE], *plans, scoring=Scoring(normalize=True))
    assert (kept.uniform, kept.advantages) == (True, (0, 0))
    assert await groups_of(client, [PROBE], *plans, drop_uniform=True, on_group=seen.append) == []
    assert len(seen) == 1


async def test_a_length_penalty_tells_correct_replies_apart(client):
    scoring = Scoring(LengthPenalty(free=10, limit=30, weight=0.2))
    replies = (["x" * length] for length in (10, 20, 30, 300))
    [group] = await groups_of(client, [PARROT], *replies, scoring=scoring, drop_uniform=True)
    assert [rollout.grade.total_reward for rollout in group.rollouts] == [1] * 4
    assert group.rewards == pytest.approx((1, 0.9, 0.8, 0.8))


async def test_a_length_penalty_charges_each_reply_and_never_the_prompt(client, policy_for):
    policy = policy_for(in_order("x" * 10, "x" * 15, "x" * 10))  # Each prompt has 1,000 tokens.
    scoring = Scoring(LengthPenalty(free=10, limit=20, weight=1))
    groups = play_groups(client, [replace(PROBE, max_steps=3)], policy, size=1, scoring=scoring)
    assert [group.rewards async for group in groups] == [(-0.5,)]


async def test_one_short_reply_does_not_cost_the_group(client):
    replies = "long enough", "no", "also long enough"
    [group] = await groups_of(
        client, [PARROT], *([text] for text in replies), scoring=Scoring(min_tokens=10)
    )
    assert tuple(rollout.episode.actions[0] for rollout in group.rollouts) == replies
    assert (group.left_out, group.rewards) == ((None, "too_short", None), (1, None, 1))


async def test_unknown_lengths_are_refused_rather_than_read_as_zero(client):
    with pytest.raises(BadRequestError, match="token counts"):
        await anext(play_groups(client, [PARROT], RandomPolicy(), scoring=Scoring(min_tokens=1)))


async def test_a_group_with_no_seed_shares_one_case(client):
    groups = await groups_of(client, [Episode("probe")] * 2, [], [], [])
    tasks = [{rollout.messages[1]["content"] for rollout in group.rollouts} for group in groups]
    assert list(map(len, tasks)) == [1, 1]
    assert tasks[0] != tasks[1]


async def test_an_endless_run_gives_up_when_everything_fails(client):
    seen = []
    with pytest.raises(GaveUpError, match="Down on purpose"):
        await groups_of(
            client,
            itertools.repeat(PROBE),
            *[None] * 2,
            concurrency=1,
            give_up_after=5,
            on_group=seen.append,
        )
    assert [(group.failures, group.mean) for group in seen] == [(2, None)] * 3


async def test_a_stuck_rollout_holds_up_no_other_group_and_is_freed_at_the_end(client):
    class StuckOnZero(Policy):
        async def reply(self, turn):
            if turn.session.seed == 0 and turn.member == 0:
                await asyncio.Event().wait()

    before = await live_sessions(client)
    cases = (replace(PROBE, seed=seed) for seed in itertools.count())
    groups = play_groups(client, cases, StuckOnZero(), size=2, concurrency=2)
    async with contextlib.aclosing(groups):
        seeds = [(await anext(groups)).case.episode.seed for _ in range(5)]
        assert 1 <= len(await live_sessions(client) - before) <= 2
    assert seeds == [1, 2, 3, 4, 5]
    assert await live_sessions(client) <= before


@pytest.mark.parametrize("options", [{"size": 0}, {"concurrency": 0}])
async def test_settings_that_would_play_nothing_are_refused(client, options):
    with pytest.raises(BadRequestError, match="at least 1"):
        await anext(play_groups(client, [PROBE], ByMember([]), **options))

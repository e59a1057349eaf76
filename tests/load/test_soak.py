from tests.load.soak import ENVS, soak


async def test_every_episode_survives_killed_shards_cut_connections_and_a_killed_server(
    start_server,
):
    outcomes, caused = await soak(start_server(*ENVS), 200, cases=5, shard_kills=2, cuts=3)
    assert outcomes == {"same digest": 200}
    assert caused == {"shard": 2, "cut": 3, "server": 1}

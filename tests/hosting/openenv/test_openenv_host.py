import pytest

from stepwire import AsyncClient, BadRequestError, EnvironmentFailedError, ToolCall
from stepwire_service.runtime import LocalSession
from stepwire_service.runtime.errors import LoadError
from stepwire_service.runtime.loading import load_one
from stepwire_service.testing import assert_contract
from tests.hosting.openenv import peer
from tests.support.calls import eventually
from tests.support.servers import ServerProcess

SAMPLES = "tests.hosting.openenv.samples"
MOVE = f"{SAMPLES}:Move"


@pytest.fixture(scope="module")
def environments(tmp_path_factory):
    return {
        "template": peer.write_template(tmp_path_factory.mktemp("template")),
        "sync": peer.Published(f"{SAMPLES}:Ledger", MOVE),
        "async": peer.Published(f"{SAMPLES}:Sleeper", MOVE),
        "mcp": peer.Published(f"{SAMPLES}:Notebook"),
    }


@pytest.fixture(scope="module")
def urls(environments):
    with peer.openenv_server(list(environments.values())) as (_, served):
        yield served


@pytest.fixture(scope="module")
def server(environments):
    targets = [f"{env.target},deterministic" for env in environments.values()]
    targets += [
        f"{SAMPLES}:Ledger,name=inline,blocking=false,goal=1000",
        f"{SAMPLES}:short_ledger,name=short",
        f"{SAMPLES}:Unannotated,action={MOVE}",
    ]
    flags = [f"--env=openenv:{target}" for target in targets]
    with ServerProcess("--no-installed", "--shards=1", *flags, **peer.search_path()) as started:
        yield started


@pytest.fixture
async def client(server):
    async with AsyncClient(server.address, retry_for=120) as connected:
        yield connected


def add(amount):
    return ToolCall("step", {"amount": amount})


@pytest.mark.parametrize("kind", ["template", "sync", "async", "mcp"])
async def test_results_equal_those_of_openenvs_server(environments, urls, client, kind):
    env = environments[kind]
    assert await peer.compare(env, urls[env], client, range(5)) >= 25


async def test_an_action_class_is_one_tool_and_mcp_tools_are_themselves(client):
    [step] = (await client.environment("ledger")).tools
    assert (step.name, step.description) == ("step", "Add a number to the total.")
    assert step.parameters["properties"] == {"amount": {"type": "integer"}}
    assert [tool.name for tool in (await client.environment("notebook")).tools] == ["write", "read"]


async def test_the_text_holds_no_metadata_unless_that_is_all_there_is(client):
    async with client.reset("ledger", seed=1) as ledger, client.reset("notebook") as notebook:
        assert ledger.observation.text == '{"total":8}'
        assert notebook.observation.text == '{"message":"Take notes."}'
        assert (await notebook.step(ToolCall("write", {"note": "a"}))).observation.text == "1"


@pytest.mark.parametrize(
    ("env", "call"),
    [
        ("ledger", add("many")),
        ("ledger", add(5000)),
        ("ledger", ToolCall("step", '{"amount": 1, "more": 1}')),
        ("ledger", ToolCall("step", "[")),
        ("notebook", ToolCall("read", {"number": 99})),
        ("notebook", ToolCall("read", {"number": "one"})),
        ("notebook", ToolCall("read", '{"number": 1e999}')),
        ("notebook", ToolCall("write", '{"note": "\\ud800"}')),
        ("notebook", ToolCall("erase")),
    ],
)
async def test_a_bad_action_is_a_mistake(client, env, call):
    async with client.reset(env) as session:
        result = await session.step(call)
    assert result.observation.is_error
    assert result.reward == 0


async def test_any_other_exception_is_a_failure(client):
    async with client.reset("ledger") as session:
        with pytest.raises(EnvironmentFailedError, match="OSError"):
            await session.step(add(987))


async def test_reset_options_come_from_the_config(client):
    async with client.reset("ledger", seed=1, config={"options": {"start": 100}}) as session:
        assert session.observation.data["observation"]["total"] == 108
    for options, words in (({"strat": 1}, "Did you mean 'start'"), ({"seed": 1}, "belongs to")):
        with pytest.raises(BadRequestError, match=words):
            await client.reset("ledger", config={"options": options})


@pytest.mark.parametrize(("env", "goal"), [("inline", 1000), ("short", 1)])
async def test_arguments_and_factories_make_the_instance(client, env, goal):
    async with client.reset(env) as session:
        assert (await session.step(add(200))).terminated == (goal == 1)
        assert (await session.state()).data["goal"] == goal


async def test_one_that_asks_for_a_single_thread_gets_it(server, client):
    async with client.reset("unannotated") as first, client.reset("unannotated") as second:
        assert first.observation.data == (await second.step(add(1))).observation.data
    assert "does not declare SUPPORTS_CONCURRENT_SESSIONS" in server.log()


async def test_closed_sessions_leave_no_threads(server, client):
    [shard] = server.shards()
    before = shard.num_threads()
    for env in ("ledger", "notebook") * 20:
        await (await client.reset(env)).close()
    await eventually(lambda: shard.num_threads() <= before + 2)


async def test_a_deterministic_one_survives_a_shard_kill(server, client):
    async with client.reset("notebook") as session:
        await session.step(ToolCall("write", {"note": "kept"}))
        server.kill_shards()
        result = await session.step(ToolCall("read", {"number": 1}))
    assert result.observation.text == '{"note":"kept"}'


def test_it_plays_with_no_server():
    with LocalSession(load_one(f"openenv:{SAMPLES}:Notebook")) as session:
        assert session.step(ToolCall("write", {"note": "a"})).reward == 1


def test_a_seed_too_large_for_it_is_shortened():
    with LocalSession(load_one(f"openenv:{SAMPLES}:Sleeper"), seed=2**40 + 7) as session:
        assert session.observation.data["observation"]["total"] == 7


def test_the_checker_says_that_it_may_be_declared_deterministic():
    findings = {finding.rule: finding for finding in assert_contract(f"openenv:{SAMPLES}:Notebook")}
    assert "may be declared deterministic" in findings["determinism"].explanation


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (SAMPLES, "Name the class"),
        (f"{SAMPLES}:Leger", "Leger"),
        (f"{SAMPLES}:Move", "not an OpenEnv Environment"),
        (f"{SAMPLES}:Unannotated", "Add ,action="),
        (f"{SAMPLES}:Ledger,gaol=3", "gaol"),
        (f"{SAMPLES}:Sleeper,blocking", "leave out `blocking`"),
    ],
)
def test_a_bad_spec_names_its_fault(target, words):
    with pytest.raises(LoadError, match=words):
        load_one(f"openenv:{target}")

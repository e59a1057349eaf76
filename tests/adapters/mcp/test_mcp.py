"""The MCP server, driven by the SDK's own client over HTTP, over stdio and in process."""

import asyncio
import base64
import json
import sys
import urllib.error
import urllib.request

import pytest
from mcp import Client, MCPError, StdioServerParameters

from stepwire import Client as StepwireClient
from stepwire import ToolCall
from stepwire.adapters import Source
from stepwire.adapters.mcp import create_app, episode_server
from tests.adapters.picture import PIXEL
from tests.adapters.scenario import failing, live_sessions
from tests.adapters.serving import serving
from tests.adapters.snippets import run_snippet

pytestmark = pytest.mark.usefixtures("frees_sessions")


def ask(method, url, body=None, **headers):
    request = urllib.request.Request(
        url,
        json.dumps(body).encode(),
        {"Content-Type": "application/json", **headers},
        method=method,
    )
    try:
        with urllib.request.urlopen(request) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def start(url, **case):
    status, episode = ask("POST", f"{url}/episodes", case)
    assert status == 200, episode
    return episode["url"], lambda: ask("DELETE", f"{url}/episodes/{episode['id']}")


async def play(agent, actions):
    calls = [ToolCall("respond", {"text": a}) if isinstance(a, str) else a for a in actions]
    return [await agent.call_tool(call.name, call.arguments) for call in calls]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_trainer_gets_the_servers_report(scenario, mode):
    with serving(create_app(scenario.source)) as url:
        address, finish = start(url, seed=scenario.seed)
        async with Client(address, mode=mode) as agent:
            tools, task = await agent.list_tools(), await agent.get_prompt("task")
            results = await play(agent, scenario.actions)
        _, report = finish()
        assert finish() == (200, report)
    scenario.check(report["reward"], report)
    assert results[-1].meta.get("stepwire/report") == (report if scenario.grade.done else None)
    own = [tool.name for tool in scenario.source.describe_blocking().tools]
    assert [tool.name for tool in tools.tools] == (own or ["respond"])
    shown = [result.model_dump(mode="json", exclude={"meta"}) for result in results]
    scenario.check_shown([task.model_dump(mode="json"), shown])


async def test_episodes_keep_apart(server):
    async def add(url, amount):
        address, finish = start(url)
        async with Client(address) as agent:
            await play(agent, [ToolCall("add", {"amount": amount})] * 2)
        return finish()[1]["reward"]

    with serving(create_app(Source(env="probe", address=server.address))) as url:
        assert await asyncio.gather(*(add(url, n) for n in range(4))) == [0, 2, 4, 6]


async def test_a_mistake_is_a_result_and_a_failure_is_an_error(server):
    source, (earn, crash) = failing(server.address)
    with serving(create_app(source)) as url:
        address, finish = start(url)
        async with Client(address) as agent:
            mistake, _ = await play(agent, [ToolCall("add", {"amount": "many"}), earn])
            assert mistake.is_error
            with pytest.raises(MCPError, match="broken on purpose"):
                await play(agent, [crash])
        status, body = finish()
    assert (status, json.loads(body)["reason"]) == (502, "ENVIRONMENT_FAILED")


async def test_an_idle_episode_is_freed_and_never_revived(icu):
    with StepwireClient(icu.source.address) as operator:
        before = live_sessions(operator)
        with serving(create_app(icu.source, idle_seconds=0.05)) as url:
            address, finish = start(url)
            assert live_sessions(operator, settling_to=before) <= before
            assert finish()[0] == 404
            async with Client(address) as agent:
                with pytest.raises(MCPError, match="No such episode"):
                    await agent.list_tools()


def test_bad_requests_are_refused(icu):
    with serving(create_app(icu.source)) as url:
        for case in ([], {"seed": 1.5}, {"env": "echo"}, {"config": {"difficulty": "silly"}}):
            assert ask("POST", f"{url}/episodes", case)[0] == 400
        assert ask("POST", f"{url}/episodes", {}, Origin="http://site.test")[0] == 403


async def test_in_process_with_data_and_attachments(server):
    trial = await Source(env="probe", address=server.address).open(1)
    async with trial, Client(episode_server(trial)) as agent:
        result = await agent.call_tool("mirror", {"data": {"n": 1}})
    assert result.structured_content == {"n": 1}
    assert base64.b64decode(result.content[1].resource.blob) == bytes(range(256))


async def test_an_image_reaches_the_prompt(picture):
    async with await picture.open() as trial, Client(episode_server(trial)) as agent:
        image = (await agent.get_prompt("task")).messages[1].content
    assert (image.type, image.data) == ("image", PIXEL)


async def test_over_stdio(icu):
    script = (
        "import asyncio, sys; from stepwire.adapters import Source;"
        "from stepwire.adapters.mcp import serve_stdio;"
        f"asyncio.run(serve_stdio(Source.model_validate_json(sys.argv[1]), {icu.seed}))"
    )
    arguments = ["-c", script, icu.source.model_dump_json()]
    async with Client(StdioServerParameters(command=sys.executable, args=arguments)) as agent:
        report = (await play(agent, icu.actions))[-1].meta["stepwire/report"]
    icu.check(report["reward"], report)


async def test_a_sealed_run(sealed_run):
    reports = []
    with serving(create_app(sealed_run.source)) as url:
        for _ in range(2):
            address, finish = start(url)
            async with Client(address) as agent:
                await play(agent, sealed_run.actions)
            reports.append(finish()[1])
        assert ask("POST", f"{url}/episodes", {})[0] == 409
    sealed_run.check(reports)


@pytest.mark.usefixtures("default_address")
async def test_the_documented_snippet():
    assert (await run_snippet("MCP")["play"]()).steps == 1

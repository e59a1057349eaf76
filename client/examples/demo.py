"""Start a server, play reference episodes through it, and show one of them and a summary."""

import asyncio
import textwrap
import time
from dataclasses import replace
from statistics import mean

from stepwire import AsyncClient, Episode, Grade, ToolCall
from stepwire_service import LocalServer
from stepwire_service.runtime.local import reference_episodes

SEEDS = range(20)


async def play(client: AsyncClient, script: Episode, show: bool = False) -> Grade:
    async with client.resume(replace(script, actions=(), digest=""), model="reference") as session:
        if show:
            print(session.observation.text)
        for action in script.actions:
            result = await session.step(action)
            if show and isinstance(action, ToolCall):
                print(f"\n> {action.name}", *action.arguments.values())
                print(textwrap.indent(result.observation.text, "  "))
                print(f"  [reward {result.reward:g}]")
        assert session.digest == script.digest, "The server disagrees with this process."
        return await session.grade()


async def main(address: str) -> None:
    async with AsyncClient(address) as client:
        [shown] = reference_episodes("dataops", [42], config={"task": "cleaning"})
        await play(client, shown, show=True)

        print(f"\n{'':12}{'episodes':>9}{'steps':>7}{'mean score':>12}{'harm':>6}{'seconds':>9}")
        for env in ("dataops", "structured", "icu"):
            scripts = list(reference_episodes(env, SEEDS))
            began = time.perf_counter()
            grades = await asyncio.gather(*(play(client, script) for script in scripts))
            print(
                f"{env:12}{len(grades):9}{sum(grade.steps for grade in grades):7}"
                f"{mean(grade.score for grade in grades):12.2f}"
                f"{sum(grade.cost.severe + grade.cost.other for grade in grades):6g}"
                f"{time.perf_counter() - began:9.2f}"
            )


if __name__ == "__main__":
    with LocalServer() as server:
        asyncio.run(main(server.address))

"""The stopwatch that both sides of the comparison run under. It needs only uvloop."""

import asyncio
import json
import statistics
import sys
import time

import uvloop

MESSAGE = "x" * 64
EPISODE_STEPS = 20
WARM_UP_SECONDS = 0.5


class Tally:
    """Players add to `count` and `latencies`, and stop once `running` is false."""

    def __init__(self):
        self.running = True
        self.count = 0
        self.latencies = []


async def measure(tally, players, seconds):
    tasks = [asyncio.create_task(player) for player in players]
    await asyncio.sleep(WARM_UP_SECONDS)
    tally.count, tally.latencies, began = 0, [], time.perf_counter()
    await asyncio.sleep(seconds)
    rate = tally.count / (time.perf_counter() - began)
    tally.running = False
    await asyncio.gather(*tasks)
    return {"rate": rate, "p50_ms": 1000 * statistics.median(tally.latencies or [0])}


def main(*workloads):
    """Run each workload that a line of standard input names, and print its figures as JSON."""
    by_name = {workload.__name__: workload for workload in workloads}
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            print(json.dumps(runner.run(by_name[name](*arguments))), flush=True)

"""`make bench`: Stepwire beside OpenEnv, and beside itself in process, in one run.

Rounds interleave the two systems, so that a slow minute of the machine falls on both.
"""

import contextlib
import json
import os
import platform
import resource
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import click
import uvloop

from stepwire_service.cli.output import print_table, progress
from tests.load import scale
from tests.support.servers import ServerProcess

SESSIONS = (1, 16, 256, 1024)
QUIET = {
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "PYTHONWARNINGS": "ignore",
}
OPENENV_SETUPS = {
    "one worker": ["websockets"],
    "one worker, sans-io": ["websockets-sansio"],
    "two workers, sans-io": ["websockets-sansio"] * 2,
}
"""Uvicorn's two WebSocket layers, and a process for each core. The best of them is the baseline."""


@contextlib.contextmanager
def openenv_worker(python, websocket_layer):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [python, "-m", "tests.load.peers.openenv_server", str(port), websocket_layer]
    with subprocess.Popen(command, env=os.environ | QUIET) as worker:
        try:
            while worker.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            worker.kill()


@contextlib.contextmanager
def client_process(python, system):
    """Yields a function that runs one workload in a process that has only that system's client."""

    def run(*workload):
        print(json.dumps(workload), file=client.stdin, flush=True)
        return json.loads(client.stdout.readline())

    command = [python, "-m", f"tests.load.peers.{system}_client"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | QUIET, **pipes) as client:
        yield run


def compare(openenv_python, rounds, seconds):
    """Each round's figures, by system or setup, workload and sessions."""
    samples = defaultdict(list)
    with contextlib.ExitStack() as running:
        address = running.enter_context(ServerProcess()).address
        ours = running.enter_context(client_process(sys.executable, "stepwire"))
        theirs = running.enter_context(client_process(openenv_python, "openenv"))
        runs = [
            ("Stepwire", ours, workload, address, sessions)
            for workload, counts in (
                ("step", SESSIONS),
                ("step_recorded", [1024]),
                ("step_many", SESSIONS[1:]),
                ("open_and_close", [256]),
            )
            for sessions in counts
        ]
        for setup, layers in OPENENV_SETUPS.items():
            urls = [running.enter_context(openenv_worker(openenv_python, x)) for x in layers]
            work = [*(("step", sessions) for sessions in SESSIONS), ("open_and_close", 256)]
            runs += [(setup, theirs, w, ",".join(urls), n) for w, n in work]
        runs.sort(key=lambda run: run[-1])
        with progress("Comparing", rounds * len(runs)) as advance:
            for name, client, workload, where, sessions in runs * rounds:
                figures = client(workload, where, sessions, seconds)
                samples[name, workload, sessions].append(figures)
                advance(1)
    return samples


def spread(values, digits=0):
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"


def best_openenv(samples, workload, sessions, figure="rate"):
    setups = [
        (name, [s[figure] for s in samples[name, workload, sessions]]) for name in OPENENV_SETUPS
    ]
    pick = max if figure == "rate" else min
    return pick(setups, key=lambda setup: statistics.median(setup[1]))


def comparison_rows(samples):
    measures = [(f"Steps/s, {n} sessions", "step", "step", n, "rate") for n in SESSIONS]
    measures += [
        ("Steps/s, 1024 sessions, step_many", "step_many", "step", 1024, "rate"),
        ("Steps/s, 1024 sessions, recording on", "step_recorded", "step", 1024, "rate"),
        ("Sessions opened a second", "open_and_close", "open_and_close", 256, "rate"),
        ("Median step, one session, ms", "step", "step", 1, "p50_ms"),
    ]
    for label, workload, their_workload, sessions, figure in measures:
        ours = [sample[figure] for sample in samples["Stepwire", workload, sessions]]
        setup, theirs = best_openenv(samples, their_workload, sessions, figure)
        digits = 0 if figure == "rate" else 2
        ratio = statistics.median(ours) / statistics.median(theirs)
        yield label, spread(ours, digits), spread(theirs, digits), setup, f"{ratio:.1f}"


def recorded_share(samples):
    on, off = (samples["Stepwire", workload, 1024] for workload in ("step_recorded", "step"))
    return [recorded["rate"] / plain["rate"] for recorded, plain in zip(on, off, strict=True)]


def plot(samples, path):
    from matplotlib.figure import Figure

    def ours(workload, sessions):
        return [sample["rate"] for sample in samples["Stepwire", workload, sessions]]

    lines = {
        "Stepwire, step_many": {n: ours("step_many", n) for n in SESSIONS[1:]},
        "Stepwire, session.step": {n: ours("step", n) for n in SESSIONS},
        "OpenEnv 0.10, best setup": {n: best_openenv(samples, "step", n)[1] for n in SESSIONS},
    }
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for label, rates in lines.items():
        axes.plot(list(rates), list(map(statistics.median, rates.values())), "o-", label=label)
        axes.fill_between(
            list(rates), *([f(r) for r in rates.values()] for f in (min, max)), alpha=0.15
        )
    axes.set_xscale("log", base=2)
    axes.set_xticks(SESSIONS, [f"{n:,}" for n in SESSIONS])
    axes.set(xlabel="Concurrent sessions", ylabel="Echo steps a second", ylim=(0, None))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


@click.command()
@click.option("--openenv-python", required=True, help="A Python that has OpenEnv installed.")
@click.option("--rounds", default=5)
@click.option("--seconds", default=2.5, help="The length of one measurement, after its warm-up.")
@click.option("--only", type=click.Choice(["openenv", "scale"]))
@click.option("--plot", "plot_path", type=Path, default=Path("build/throughput.png"))
def main(openenv_python, rounds, seconds, only, plot_path):
    # OpenEnv needs a socket for each session.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    print(f"Each figure is the median of {rounds} rounds, with the lowest and highest.")
    if only != "scale":
        samples = compare(openenv_python, rounds, seconds)
        print_table(
            ["", "Stepwire", "OpenEnv", "its best setup", "ratio"], comparison_rows(samples)
        )
        print(f"Share of the rate kept with recording on: {spread(recorded_share(samples), 2)}")
        plot_path.parent.mkdir(exist_ok=True)
        plot(samples, plot_path)
    if only != "openenv":
        figures = uvloop.run(scale.measure(rounds, seconds))
        print_table(
            ["", "figure"], ((k, spread(v, 2 if max(v) < 100 else 0)) for k, v in figures.items())
        )


if __name__ == "__main__":
    main()

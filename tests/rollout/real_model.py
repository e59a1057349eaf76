"""A real small model on the CPU: `eval` behind `transformers serve`, or `grpo` from the example.

Further arguments replace the usual ones of `stepwire eval`, and start with an environment.
"""

import contextlib
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.support.servers import STEPWIRE, ServerProcess, clean_environment

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EVALUATIONS = (
    ("structured", "--task", "easy", "--episodes", "12", "--max-tokens", "128"),
    ("echo", "--tool-calls", "text", "--episodes", "2", "--max-steps", "2", "--max-tokens", "32"),
)


@contextlib.contextmanager
def served_model():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", MODEL]
    command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "warning"]
    with subprocess.Popen([*command, "--device", "cpu", "--dtype", "float32"]) as process:
        try:
            give_up_at = time.monotonic() + 900
            while not listening(port):
                if process.poll() is not None or time.monotonic() > give_up_at:
                    sys.exit("The model's server did not start.")
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main(what, *flags):
    with ServerProcess("--shards", "1") as server:
        variables = clean_environment(STEPWIRE_ADDRESS=server.address)
        if what == "grpo":
            return subprocess.call([sys.executable, "client/examples/trl_grpo.py"], env=variables)
        with served_model() as url:
            command = [*STEPWIRE, "eval", "--model", MODEL, "--base-url", url]
            command += ["--temperature", "0", "--concurrency", "1"]
            runs = [flags] if flags else EVALUATIONS
            return max(subprocess.call([*command, *run], env=variables) for run in runs)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

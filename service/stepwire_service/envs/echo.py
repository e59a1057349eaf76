"""The smallest environment, for tests and benchmarks."""

from collections.abc import Generator

from stepwire_service import Action, Env, Observation, Outcome, ToolCall, tool


class Echo(Env):
    """Says each message back, and pays its length."""

    name = "echo"
    max_steps = 1000
    seeded = False

    def reset(self) -> str:
        return "Call echo with any message."

    @tool
    def echo(self, message: str) -> Outcome:
        """Say a message back."""
        return Outcome(message, reward=len(message))

    def reference(self, observation: Observation) -> Generator[Action, Observation, None]:
        while True:
            yield ToolCall("echo", {"message": self.rng.randbytes(32).hex()})

"""An environment that marks everything a sealed case must withhold, so that a leak can be found."""

import json
from pathlib import Path
from typing import ClassVar

from stepwire_service import Env, EnvConfig, Outcome, Score, tool

REWARD, HARM, SCORE = 7654.321, 8765.4321, 9876.54321
MARK = "withheld-by-the-vault"


class Vault(Env):
    """Hides its seed, and writes it to a file for the test to know."""

    name = "vault"
    cost_kinds: ClassVar = {"alarm": "severe"}

    class Config(EnvConfig):
        seeds_file: str = ""
        hints: bool = False

    @classmethod
    def unfit_for_sealing(cls, config):
        return "hints give the answer away" if config.hints else None

    def reset(self):
        if self.config.seeds_file:
            with Path(self.config.seeds_file).open("a") as seeds:
                seeds.write(json.dumps(self.seed) + "\n")
        return "Open the vault."

    def grade(self):
        return Score(SCORE, metrics={MARK: 1}, explanation=MARK)

    def state(self):
        return {MARK: self.seed}

    @tool
    def turn(self, last: bool = False):
        """Turn the dial."""
        yield MARK
        yield Outcome("Click.", reward_parts={MARK: REWARD}, harms={"alarm": HARM}, terminated=last)

    @tool
    def jam(self) -> str:
        """Break the environment."""
        raise ValueError(f"{MARK} {self.seed}")

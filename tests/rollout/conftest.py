"""A scripted model, and policies that talk to it. `extras` needs transformers and wandb."""

import contextlib
import os

import pytest

from stepwire.rollout import OpenAIPolicy
from tests.rollout.scripted_model import ScriptedModel

collect_ignore = [] if os.environ.get("ROLLOUT_EXTRAS") else ["extras"]


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
async def policy_for(model):
    """Gives the model a script, and makes a policy for it."""
    async with contextlib.AsyncExitStack() as policies:

        def make(script, **options):
            model.script = script
            policy = OpenAIPolicy("scripted", model.url, **options)
            policies.push_async_exit(policy)
            return policy

        yield make

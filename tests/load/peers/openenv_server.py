"""OpenEnv's echo at its best: async methods, uvloop, httptools, no compression, no access log."""

import sys

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_app


class EchoAction(Action):
    message: str


class EchoObservation(Observation):
    text: str


class Echo(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, episode_id=None, **kwargs):
        return EchoObservation(text="Call echo with any message.")

    def step(self, action, timeout_s=None, **kwargs):
        return EchoObservation(text=action.message, reward=len(action.message))

    async def reset_async(self, seed=None, episode_id=None, **kwargs):
        return self.reset()

    async def step_async(self, action, timeout_s=None, **kwargs):
        return self.step(action)

    @property
    def state(self):
        return State()


def app():
    return create_app(Echo, EchoAction, EchoObservation, max_concurrent_envs=100_000)


if __name__ == "__main__":
    uvicorn.run(
        app,
        factory=True,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        loop="uvloop",
        http="httptools",
        ws=sys.argv[2],
        ws_per_message_deflate=False,
        log_level="critical",
        backlog=8192,
    )

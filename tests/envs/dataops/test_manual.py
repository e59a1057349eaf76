"""The manual's transcript is what the environment really says."""

from pathlib import Path

from tests.envs.dataops.helpers import Game


def transcript():
    game = Game("unit_drift", 7, difficulty=0.8)
    turns = [game.observation.text]
    for call, result in game.reference_steps():
        asked = f"> {call.name} {call.arguments.get('sql', '')}".strip()
        turns.append(f"{asked}\n{result.observation.text}\n[reward {result.reward:g}]")
    return "\n\n".join(turns)


def test_the_transcript_is_real():
    assert transcript() in (Path(__file__).parents[3] / "docs" / "dataops.md").read_text()

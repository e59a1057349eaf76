"""Playing one of a chat model's replies."""

from collections.abc import Iterable, Sequence
from typing import Any

from stepwire.adapters._trial import Trial
from stepwire.values import Observation, ToolCall


async def play_turn(
    trial: Trial, calls: Iterable[ToolCall], text: str | None, reasoning: str | None = None
) -> list[Observation]:
    """An observation for each call, in order. With no call, one for the text.

    Args:
        reasoning: What the stack lifted out of a <think> block. It is put back, because an
            environment may grade the reply's form.
    """
    if seen := [await trial.act(call) for call in calls]:
        return seen
    thought = f"<think>{reasoning}</think>\n" if reasoning else ""
    return [await trial.act(thought + (text or ""))]


def chat_answers(call_ids: Sequence[str], seen: Sequence[Observation]) -> list[dict[str, Any]]:
    """What `play_turn` gave, as chat messages."""
    if not call_ids:
        return [{"role": "user", "content": observation.text} for observation in seen]
    return [
        {"role": "tool", "tool_call_id": call_id, "content": observation.text}
        for call_id, observation in zip(call_ids, seen, strict=True)
    ]

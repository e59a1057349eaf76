import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwire import Tool, ToolCall
from stepwire.rollout import Conversation, assistant_message, calls_in_text

TOOLS = [Tool("say", "Say it.", {"type": "object", "properties": {"text": {"type": "string"}}})]
CALL = '{"name": "say", "arguments": {"text": "hi"}}'
SAY = ToolCall("say", {"text": "hi"})


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        (CALL, [SAY]),
        (f"Sure.\n```json\n{CALL}\n```", [SAY]),
        (f"<tool_call>\n{CALL}\n</tool_call> and <tool_call>{CALL}</tool_call>", [SAY, SAY]),
        (f"<tool_call>{CALL}", [SAY]),
        ('{"name": "say", "parameters": {"text": "hi"}}', [SAY]),
        ('{"name": "say", "arguments": "{broken"}', [ToolCall("say", "{broken")]),
        ('<tool_call>{"name": "shout"}</tool_call>', [ToolCall("shout")]),
        (f'<think><tool_call>{{"name": "no"}}</tool_call></think>{CALL}', [SAY]),
        (f"<think>Perhaps <tool_call>{CALL}</tool_call>", []),
        ('{"name": "Ada Lovelace"}', []),
        ('```json\n{"name": "Ada Lovelace"}\n```', []),
        (f"<tool_call>{CALL}</tool_call><tool_call>{{broken</tool_call>", []),
        ("<tool_call>" + "[" * 100_000, []),
        ("<tool_call>[1]</tool_call>", []),
        ("", []),
    ],
    ids=lambda value: str(value)[:40],
)
def test_calls_in_text(text, calls):
    assert calls_in_text(text, ["say"]) == calls


@given(st.lists(st.sampled_from(["</tool_call>", "<tool_call>", "```", '"', "\\", "é", "{"])))
def test_a_written_call_reads_back_whatever_its_strings_hold(pieces):
    call = ToolCall("say", {"text": "".join(pieces)})
    assert calls_in_text(assistant_message(call, "text")["content"], ["say"]) == [call]


def test_a_written_call_may_mention_the_end_of_a_think_block():
    call = ToolCall("say", {"text": "</think>"})
    assert calls_in_text(assistant_message(call, "text")["content"], ["say"]) == [call]


def test_native_calls_get_ids_and_every_one_an_answer():
    chat = Conversation("Rules.", "Task.", TOOLS)
    calls = [{"function": {"name": "say", "arguments": SAY.arguments_json}}] * 2
    assert chat.add_reply({"content": None, "tool_calls": calls}) == [SAY, SAY]
    chat.add_observation("First.")
    chat.end()
    ids = [call["id"] for call in chat.messages[2]["tool_calls"]]
    assert len(set(ids)) == 2
    assert [message["tool_call_id"] for message in chat.messages[3:]] == ids


def test_in_text_the_prompt_lists_the_tools_and_the_roles_take_turns():
    chat = Conversation("", "Task.", TOOLS, "text")
    assert chat.add_reply({"content": f"<tool_call>{CALL}</tool_call>" * 2}) == [SAY, SAY]
    chat.add_observation("One.")
    chat.add_observation("Two.")
    assert chat.tools == []
    assert "Say it." in chat.messages[0]["content"]
    assert [message["role"] for message in chat.messages] == ["system", "user", "assistant", "user"]
    assert chat.messages[-1]["content"] == "One.\n\nTwo."


def test_importing_loads_no_model_library():
    heavy = "{'openai', 'transformers', 'wandb', 'stepwire_service'}"
    code = f"import sys, stepwire.rollout; sys.exit(bool({heavy} & set(sys.modules)))"
    assert subprocess.call([sys.executable, "-c", code]) == 0

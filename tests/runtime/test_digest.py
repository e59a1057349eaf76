"""The digest, worked out here from the protocol page's words alone."""

import hashlib

from stepwire import Budget, BudgetRule
from stepwire_service.envs.echo import Echo
from stepwire_service.runtime import LocalSession
from stepwire_service.runtime.digest import decimal
from tests.support.calls import add, call
from tests.support.probes import Parrot, Probe

VECTORS = [
    "v1:fda6aa70d7738941feddef416fdc9dd8a824d4d1f237380b222b81ec026ad764",
    "v1:0cfc3c785e5ef7509db64fbd4ad8dad093b4992b9a2c9b4607d47ee2c0b5abef",
    "v1:cc807ade060323ec8958a4498c366eac1825d9cc00bb54c03cc996892ba0a236",
]


def sha(*fields):
    encoded = [(name, v if isinstance(v, bytes) else v.encode()) for name, v in fields]
    text = b"".join(f"{name} {len(v)}:".encode() + v + b"\n" for name, v in encoded)
    return hashlib.sha256(text).hexdigest()


def shown(observation):
    yield "observation", observation.text
    yield "data", observation.data_json
    yield "is_error", str(int(observation.is_error))
    for item in observation.attachments:
        yield from [("attachment", item.name), ("media_type", item.media_type)]
        yield "bytes", item.data


def after(previous, action, result):
    if isinstance(action, str):
        fields = [("text", action)]
    else:
        fields = [("tool", action.name), ("arguments", action.arguments_json)]
    fields += [*shown(result.observation), ("reward", f"{result.reward:.9f}")]
    fields += [("terminated", str(int(result.terminated)))]
    fields += [("truncated", str(int(result.truncated)))]
    for name, amounts in (("reward_part", result.reward_parts), ("harm", result.cost.by_kind)):
        for key in sorted(amounts):
            fields += [(name, key), ("amount", f"{amounts[key]:.9f}")]
    if result.done:
        fields.append(("score", f"{result.grade.score:.9f}"))
    return "v1:" + sha(("previous", previous), *fields)


def test_every_field_is_hashed_as_documented():
    session = LocalSession(Probe, config={"ending_reward": 2, "ending_harms": {"burn": 1}})
    digest = "v1:" + sha(("system_prompt", session.system_prompt), *shown(session.observation))
    assert session.digest == digest
    actions = [add(-3, scratch=2, burn=0.5), call("mirror", text="é😀"), "no call", call("finish")]
    for action in actions:
        result = session.step(action)
        assert result.digest == (digest := after(digest, action, result))
    assert result.grade.digest == digest


def test_the_published_vectors_hold():
    session = LocalSession(Echo, max_steps=2)
    assert [
        session.digest,
        session.step(call("echo", message="héllo")).digest,
        session.step('{"name": "echo", "arguments": {"message": ""}}').digest,
    ] == VECTORS


def test_partials_are_left_out(files):
    files.open_gate()
    partials = []
    streamed = LocalSession(Probe).step(files.wait, partials.append)
    assert [partial.text for partial in partials] == ["before", "after"]
    assert streamed == LocalSession(Probe).step(files.wait)


def test_a_text_action_differs_from_a_call_with_the_same_words():
    assert LocalSession(Parrot).step("a").digest != LocalSession(Parrot).step(call("a")).digest


def test_numbers_agree_to_nine_decimals_whatever_the_sign_of_zero():
    assert decimal(0.1 + 0.2) == decimal(0.3) == b"0.300000000"
    assert decimal(-0.0) == decimal(-1e-12) == b"0.000000000"


def test_a_budget_hashes_its_rules_in_order():
    rules = [BudgetRule("none", "severe", 0), BudgetRule("few", "scratch", 2.5)]
    assert LocalSession(Probe, budget=Budget(rules)).grade().budget_hash == sha(
        *[("name", "none"), ("kind", "severe"), ("max", "0.000000000")],
        *[("name", "few"), ("kind", "scratch"), ("max", "2.500000000")],
    )

"""A schema's regular expressions: matching them, pricing them, and writing text that fits."""

import re
import string
import warnings
from functools import lru_cache
from importlib import import_module
from math import prod
from random import Random
from typing import Any

import jsonschema_rs

from stepwire_service.envs.structured.values import MAX_BYTES

LINEAR_TIME = jsonschema_rs.RegexOptions()

# Only the standard library's parser is used: its matcher backtracks.
_parser: Any = import_module("re._parser")
_ALPHABET = string.ascii_letters + string.digits + string.punctuation + " "
_CATEGORIES = {"DIGIT": string.digits, "SPACE": " ", "WORD": _ALPHABET[:62] + "_"}
_REPEATS = ("MAX_REPEAT", "MIN_REPEAT", "POSSESSIVE_REPEAT")
_UNICODE_TABLES = re.compile(r"\\[pP]|\(\?[a-z]*i")
_ECMA_ONLY = re.compile(r"(?P<property>\\[pP]\{[^}]*\})|(?P<group>\(\?<\w+>)|\\.")


def matches(pattern: str, text: str) -> bool:
    """Whether the pattern occurs in the text. One that needs backtracking matches nothing."""
    matcher = _matcher(pattern)
    return matcher is not None and matcher.is_valid(text)


def is_linear(pattern: str) -> bool:
    """Whether the pattern compiles for the linear-time engine."""
    return _matcher(pattern) is not None


def cost_to_compile(pattern: str) -> int:
    """In states. One for a Unicode property, or with case folding, is a large automaton itself."""
    return 25 + _size(pattern) * (100 if _UNICODE_TABLES.search(pattern) else 1)


def _size(pattern: str) -> int:
    """About how many states the pattern has, once its counted repeats are written out."""
    tree = _parse(pattern)
    if tree is None:
        counts = re.findall(r"(\d{1,9}),?\}", pattern)
        return len(pattern) * prod(max(int(count), 1) for count in counts)
    return _states(tree)


@lru_cache(maxsize=1024)
def cost_per_character(pattern: str) -> int:
    """About how many of those states can be live at once."""
    tree = _parse(pattern)
    if tree and len(tree) > 1 and str(tree[0][1]) == "AT_BEGINNING":
        operator, operand = tree[1]
        if str(operator) in _REPEATS and _states(operand[2]) == 1:
            # In `^.{1,5000}` the position decides the state, however long the repeat.
            return 1 + _states(tree[2:])
    return _size(pattern)


def example(pattern: str, rng: Random, stretch: int = 3) -> str:
    """Text that probably matches. An open-ended repeat runs about `stretch` times more."""
    written: list[str] = []
    room = MAX_BYTES // 16

    def write(tree: Any) -> None:
        nonlocal room
        for operator, operand in tree:
            room -= 1
            name = str(operator)
            if name == "LITERAL":
                written.append(chr(operand))
            elif name in ("IN", "ANY", "NOT_LITERAL"):
                written.append(rng.choice(_members(name, operand)))
            elif name == "SUBPATTERN":
                write(operand[3])
            elif name == "BRANCH":
                write(rng.choice(operand[1]))
            elif name in _REPEATS:
                least, most, body = operand
                for _ in range(min(most, least + rng.randint(stretch // 2, stretch))):
                    room -= 1
                    if room < 0:
                        return
                    write(body)

    write(_parse(pattern) or ())
    return "".join(written).encode(errors="replace").decode()


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> jsonschema_rs.Validator | None:
    try:
        return jsonschema_rs.validator_for(
            {"pattern": pattern}, pattern_options=LINEAR_TIME, offline=True
        )
    except ValueError:
        return None


@lru_cache(maxsize=1024)
def _parse(pattern: str) -> Any:
    stand_ins = {"property": r"\w", "group": "(?:"}
    translated = _ECMA_ONLY.sub(lambda m: stand_ins.get(m.lastgroup or "", m[0]), pattern)
    try:
        with warnings.catch_warnings(action="ignore"):
            return _parser.parse(translated)
    except (re.error, OverflowError, RecursionError):
        return None


def _states(tree: Any) -> int:
    total = 0
    for operator, operand in tree:
        name = str(operator)
        if name in _REPEATS:
            least, most, body = operand
            total += (least + 1 if most == _parser.MAXREPEAT else most) * _states(body)
        elif name == "SUBPATTERN":
            total += _states(operand[3])
        elif name == "BRANCH":
            total += sum(map(_states, operand[1]))
        else:
            total += 1
    return total


def _members(name: str, operand: Any) -> str:
    if name != "IN":
        return string.ascii_lowercase.replace(chr(operand or 0), "")
    listed = ""
    for operator, member in operand:
        if str(operator) == "LITERAL":
            listed += chr(member)
        elif str(operator) == "RANGE":
            listed += "".join(map(chr, range(member[0], min(member[1], member[0] + 127) + 1)))
        elif str(operator) == "CATEGORY":
            category = _CATEGORIES[str(member).rpartition("_")[2]]
            listed += _without(category) if "_NOT_" in str(member) else category
    if str(operand[0][0]) == "NEGATE":
        listed = _without(listed)
    return "".join(filter(str.isalnum, listed)) or listed or "?"


def _without(excluded: str) -> str:
    return "".join(character for character in _ALPHABET if character not in excluded)

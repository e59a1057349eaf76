"""Reads records from JSONL, JSON, Parquet and Hugging Face datasets."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from stepwire_service.envs.structured.faults import UnusableError, clip

HUB_PREFIX = "hf:"

_TEXT_SUFFIXES = (".jsonl", ".ndjson", ".json")
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# What editors and joined files leave between records: marks, padding, an end-of-file character.
_PADDING = " \t\r\n\ufeff\x1a\x00"
_GAP = re.compile(f"[{_PADDING}]*")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True, slots=True)
class Record:
    """One entry of a file, or why it could not be read."""

    place: str
    fields: Any = None
    problem: str | None = None


def might_hold_rows(location: str) -> bool:
    """Whether a location is ours to read. Other environments' datasets share the flag."""
    path = Path(location)
    if location.startswith(HUB_PREFIX) or path.suffix.lower() in (*_TEXT_SUFFIXES, ".parquet"):
        return True
    if "://" in location:
        return False
    if path.is_dir():
        return _is_saved_dataset(path) or any(path.glob("**/*.parquet"))
    try:
        with path.open("rb") as file:
            return file.read(64).lstrip(b" \t\r\n\x00\xef\xbb\xbf\xff\xfe")[:1] in (b"{", b"[")
    except OSError:
        return True


def read_records(location: str) -> list[Record]:
    """Every record at a location.

    Raises:
        UnusableError: The location as a whole cannot be read.
    """
    path = Path(location)
    if location.startswith(HUB_PREFIX) or path.is_dir() or path.suffix.lower() == ".parquet":
        return _read_table(location)
    try:
        content = path.read_bytes()
        encoding = next((x for mark, x in _BYTE_ORDER_MARKS if content.startswith(mark)), None)
        text = content.decode(encoding) if encoding else content.decode(errors="surrogateescape")
    except (OSError, UnicodeDecodeError) as error:
        raise UnusableError(f"cannot read {location}: {error}") from error
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    is_array = text.lstrip(_PADDING).startswith("[") and path.suffix.lower() != ".jsonl"
    records = list(_read_array(text, location) if is_array else _read_stream(text))
    if not records:
        raise UnusableError(f"{location} holds no rows")
    if all(record.problem for record in records):
        raise UnusableError(f"{location}, {records[0].place}: {records[0].problem}")
    return records


class _Cursor:
    """A position in JSON text that knows its line."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self.line = 1

    def move_to(self, position: int) -> str:
        """Moves there and on past any padding. Returns the next character, if there is one."""
        gap = _GAP.match(self.text, position)
        position = gap.end() if gap else position
        self.line += self.text.count("\n", self.position, position)
        self.position = position
        return self.text[position : position + 1]

    def take(self) -> Record:
        """Reads the value here. Raises ValueError and stays put if it is malformed."""
        place, start = f"line {self.line}", self.position
        try:
            fields, end = DECODER.raw_decode(self.text, start)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        self.move_to(end)
        if _NOT_UTF8.search(self.text, start, end):
            return Record(place, problem="it is not UTF-8: save the file as UTF-8")
        return Record(place, fields)


def _read_stream(text: str) -> Iterator[Record]:
    """JSON values one after another, usually one to a line. A bad one costs only itself."""
    cursor = _Cursor(text)
    cursor.move_to(0)
    while cursor.position < len(text):
        try:
            if text[cursor.position] == "[":
                yield from _take_array(cursor)
            else:
                yield cursor.take()
        except ValueError as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else error
            yield Record(f"line {cursor.line}", problem=f"it is not valid JSON ({cause})")
            line_end = text.find("\n", cursor.position)
            cursor.move_to(len(text) if line_end < 0 else line_end)


def _read_array(text: str, location: str) -> list[Record]:
    cursor = _Cursor(text)
    cursor.move_to(0)
    try:
        records = list(_take_array(cursor))
        if cursor.position < len(text):
            raise ValueError("there is text after the list of rows")
    except json.JSONDecodeError as error:
        raise UnusableError(f"{location}, line {error.lineno}: {error.msg}") from error
    except ValueError as error:
        raise UnusableError(f"{location}, line {cursor.line}: {error}") from error
    return records


def _take_array(cursor: _Cursor) -> Iterator[Record]:
    cursor.move_to(cursor.position + 1)
    while not cursor.text.startswith("]", cursor.position):
        yield cursor.take()
        if cursor.text.startswith(",", cursor.position):
            cursor.move_to(cursor.position + 1)
        elif not cursor.text.startswith("]", cursor.position):
            raise ValueError("expected a comma or the end of the list")
    cursor.move_to(cursor.position + 1)


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"duplicate key {next(key for key in keys if keys.count(key) > 1)!r}")
    return fields


DECODER = json.JSONDecoder(object_pairs_hook=_distinct_keys)


def _is_saved_dataset(path: Path) -> bool:
    return (path / "state.json").exists() or (path / "dataset_dict.json").exists()


def _read_table(location: str) -> list[Record]:
    try:
        rows = list(_table_rows(location))
    except ImportError as error:
        raise UnusableError(
            f"{location} needs the extra: pip install 'stepwire[datasets]'"
        ) from error
    except Exception as error:  # The libraries share no base class for their errors.
        raise UnusableError(f"cannot read {location}: {clip(str(error))}") from error
    if not rows:
        raise UnusableError(f"{location} holds no rows")
    return [Record(f"row {number}", fields) for number, fields in enumerate(rows, start=1)]


def _table_rows(location: str) -> Iterator[Any]:
    path = Path(location)
    if location.startswith(HUB_PREFIX):
        name, _, split = location.removeprefix(HUB_PREFIX).partition(":")
        yield from import_module("datasets").load_dataset(name, split=split or "train")
    elif _is_saved_dataset(path):
        saved = import_module("datasets").load_from_disk(location)
        for part in saved.values() if isinstance(saved, dict) else [saved]:
            yield from part
    else:
        for file in sorted(path.glob("**/*.parquet")) if path.is_dir() else [path]:
            yield from import_module("pyarrow.parquet").read_table(file).to_pylist()

"""What a task needs from a schema, whichever language it is written in."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from random import Random

from stepwire_service.envs.structured.faults import Fault, Path
from stepwire_service.envs.structured.schemas.shape import Shape
from stepwire_service.envs.structured.values import Json

MOST_FAULTS = 50
ELEMENT_NAME = re.compile(r"(?ai)(?!think$|(?:json|yaml|toml|xml)_output$)[a-z_][\w.-]*")
"""An XML name that will not be taken for one of the tags around an answer."""


class Schema(ABC):
    """Judges JSON values. Instances are shared between sessions and hold no episode's state."""

    lax = False
    """Whether it coerces scalars and overlooks unknown keys."""
    has_opaque_rules = False
    """Whether code may refuse a value that the document allows."""

    def __init__(self, title: object, document: Json) -> None:
        name = re.sub(r"[^A-Za-z0-9_]", "", title) if isinstance(title, str) else ""
        self.name = name if ELEMENT_NAME.fullmatch(name) else "response"
        """A name that is also fit for an XML root."""
        self.document = document
        """The JSON Schema, or the nearest one."""

    @abstractmethod
    def check(self, value: Json) -> list[Fault]:
        """What is wrong with the value, up to MOST_FAULTS. Never raises."""

    @abstractmethod
    def present(self) -> str:
        """The schema as a prompt shows it."""

    def rule_breaks(self, value: Json, rng: Random) -> Iterator[tuple[Path, Json]]:
        """Changes to a valid value that are known to break a cross-field rule."""
        return iter(())

    @cached_property
    def shape(self) -> Shape:
        return Shape.of(self.document)

    @cached_property
    def accepts_empty(self) -> bool:
        return not self.check({}) or not self.check([])

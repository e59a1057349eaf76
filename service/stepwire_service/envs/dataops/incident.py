"""A finished incident. It never changes, so the sessions of one seed share it."""

from dataclasses import dataclass
from functools import lru_cache

from .draft import Check, Draft
from .families import FAMILIES, Family
from .grading import Grader
from .sandbox import Catalog, Sandbox, build_image, read_catalog
from .ticket import add_decoys, write_logs, write_ticket


@dataclass(frozen=True, slots=True)
class Incident:
    family: Family
    ticket: str
    logs: list[str]
    now: int
    image: bytes
    catalog: Catalog
    checks: tuple[Check, ...]
    grader: Grader


@lru_cache(maxsize=128)
def make_incident(task: str, seed: int, difficulty: float) -> Incident:
    family = FAMILIES[task]
    draft = Draft(f"{task}/{seed}", difficulty)
    family.write(draft)
    add_decoys(draft)
    ticket = write_ticket(draft)
    statements = [statement for table in draft.tables for statement in table.statements()]
    image = build_image([*statements, *((view.sql, None) for view in draft.views)])
    with Sandbox(image, now=draft.now) as sandbox:
        catalog = read_catalog(sandbox)
    return Incident(
        family=family,
        ticket=ticket,
        logs=write_logs(draft),
        now=draft.now,
        image=image,
        catalog=catalog,
        checks=tuple(draft.checks),
        grader=Grader(draft, catalog),
    )

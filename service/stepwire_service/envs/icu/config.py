"""What a trainer can choose."""

from typing import Literal, get_args

from pydantic import Field

from stepwire_service import EnvConfig, Task

Cluster = Literal[
    "septic_shock",
    "pneumonia_ards",
    "dka",
    "hyperkalemia",
    "gi_bleed",
    "cardiogenic_shock",
    "pulmonary_embolism",
    "stable_mimic",
]


class IcuConfig(EnvConfig):
    clusters: tuple[Cluster, ...] = Field(
        default=get_args(Cluster),
        min_length=1,
        description="The conditions that a case is drawn from.",
    )
    difficulty: Literal["easy", "medium", "hard"] = Field(
        default="medium",
        description="Harder cases are sicker, have more traps and a less helpful chart.",
    )


TASKS = (
    Task("mixed", "Any of the eight conditions.", {}),
    Task("easy", "Milder cases, with the diagnosis and first labs given.", {"difficulty": "easy"}),
    Task("hard", "Sicker cases, more traps and a misleading referral.", {"difficulty": "hard"}),
    Task(
        "infection",
        "Sepsis, pneumonia and what only looks like them.",
        {"clusters": ["septic_shock", "pneumonia_ards", "stable_mimic"]},
    ),
    Task(
        "shock",
        "Four kinds of shock that need opposite treatments.",
        {"clusters": ["septic_shock", "gi_bleed", "cardiogenic_shock", "pulmonary_embolism"]},
    ),
    Task("metabolic", "Ketoacidosis and hyperkalemia.", {"clusters": ["dka", "hyperkalemia"]}),
)

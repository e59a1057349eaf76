"""Choosing, dosing and narrowing antibiotics."""

from stepwire_service.envs.icu.engine.formulary import FORMULARY
from stepwire_service.envs.icu.reference.notes import Notes, Steps

# How the chart words each of the formulary's contraindications to an antibiotic.
_CAUTIONS = {
    "valproate": "valproate",
    "mao_inhibitor": "phenelzine",
    "long_qt": "long QT",
    "myasthenia": "myasthenia",
}
_ANTI_MRSA = ("vancomycin", "linezolid")
_ATYPICAL = ("azithromycin", "levofloxacin")
_GRAM_NEGATIVE = ("piperacillin_tazobactam", "cefepime", "meropenem", "aztreonam")
_CULTURES = ("blood_culture_x2", "urine_culture", "sputum_culture", "source_culture")


def treat_infection(notes: Notes, in_lung: bool) -> Steps:
    yield from notes.once("order_lab", test="blood_culture_x2")
    practice = notes.practice
    notes.look_again_by(practice.antibiotics_from)
    if notes.minute >= practice.antibiotics_from:
        regimen = _regimen(notes, in_lung)
        for start, imposed in practice.regimens:
            notes.look_again_by(start)
            regimen = list(imposed) if notes.minute >= start else regimen
        for name in regimen:
            yield from notes.keep_drug(name, **_dosing(notes, name))
        for name in [name for name in notes.standing if name in FORMULARY and name not in regimen]:
            if FORMULARY[name].is_antimicrobial:
                yield from notes.stop(name)
    for test in (
        ("sputum_culture", "legionella_antigen", "mrsa_swab") if in_lung else ("urine_culture",)
    ):
        yield from notes.once("order_lab", test=test)
    yield from notes.keep_test("bmp", 12)


def _is_safe(notes: Notes, name: str) -> bool:
    drug = FORMULARY[name]
    allergic = drug.allergy_class in notes.patient["allergies"]
    return not allergic and not notes.has(*(_CAUTIONS[reason] for reason in drug.avoid))


def _regimen(notes: Notes, in_lung: bool) -> list[str]:
    cultures = " ".join(notes.reports.get(name, "") for name in _CULTURES)
    if "Susceptible only to: " in cultures:
        active = cultures.split("Susceptible only to: ")[1].split(".")[0].split(", ")
        wanted = [tuple(sorted(active, key=lambda name: FORMULARY[name].breadth))]
    elif notes.says("legionella_antigen", "Positive"):
        wanted = [_ATYPICAL]
    else:
        wanted = _empirical(notes, in_lung, cultures)
    chosen = (next((name for name in each if _is_safe(notes, name)), None) for each in wanted)
    return list(dict.fromkeys(name for name in chosen if name))


def _empirical(notes: Notes, in_lung: bool, cultures: str) -> list[tuple[str, ...]]:
    """For each kind of organism to be covered, the drugs that would do, best first."""
    # Still hot a day and a half in, with nothing grown to explain it: the first choice has missed.
    failing = notes.minute >= 36 * 60 and notes.vitals["temp_c"] > 38.0
    if failing:
        notes.due("broadened")
    broadened = notes.ever("broadened")

    wanted: list[tuple[str, ...]]
    if notes.has("ESBL") or broadened:
        wanted = [("meropenem", *_GRAM_NEGATIVE)]
    elif in_lung and not notes.has("Pseudomonas"):
        wanted = [("ceftriaxone", *_GRAM_NEGATIVE)]
    elif "penicillin" in notes.patient["allergies"] and not in_lung:
        wanted = [("meropenem", *_GRAM_NEGATIVE)]
    else:
        wanted = [_GRAM_NEGATIVE]
    if in_lung:
        wanted.append(_ATYPICAL)
    mrsa_suspected = notes.has("MRSA") and not notes.says("mrsa_swab", "Negative")
    cocci = "in clusters" in cultures or "in chains" in cultures
    if mrsa_suspected or notes.says("mrsa_swab", "Positive") or cocci or broadened:
        wanted.append(_ANTI_MRSA)
    if (
        notes.has("Candida")
        or "yeast" in cultures
        or (broadened and notes.says("ct_abdomen", "colon"))
    ):
        wanted.append(("micafungin",))
    return wanted


def _dosing(notes: Notes, name: str) -> dict[str, float]:
    """Full doses, spaced out to stay within the day's limit for the kidneys."""
    patient, drug = notes.patient, FORMULARY[name]
    clearance = (140 - patient["age"]) * patient["weight_kg"] / (72 * notes.labs["creatinine"])
    limit = drug.daily_limit(clearance * (0.85 if patient["sex"] == "female" else 1))
    form = drug.forms[0]
    hours = 24 * form.dose / limit
    if hours <= form.every_hours:
        return {}
    if hours <= 12 or form.every_hours > 12:
        return {"every_hours": hours}
    return {"dose": limit / 2, "every_hours": 12}

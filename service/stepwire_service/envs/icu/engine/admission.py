"""Putting a case in a bed."""

from stepwire_service.envs.icu.engine import labs, safety
from stepwire_service.envs.icu.engine.bed import Bed
from stepwire_service.envs.icu.engine.case import Case


def admit(case: Case) -> Bed:
    """A bed at minute zero, with the results that came with the patient."""
    bed = Bed(case)
    for test in case.arrival_tests:
        labs.report_at_once(bed, test)
    safety.make_round(bed)
    return bed

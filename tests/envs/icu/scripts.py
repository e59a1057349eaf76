"""Policies that never read the chart, and a search for the best of them."""

import random
from statistics import fmean

from stepwire_service.envs.icu.engine.findings import STUDIES
from stepwire_service.envs.icu.engine.formulary import BLOOD_PRODUCTS, DRUGS, FLUIDS
from stepwire_service.envs.icu.engine.labs import TESTS
from stepwire_service.envs.icu.engine.procedures import DEVICES, PROCEDURES
from tests.envs.icu.helpers import call, lab, med, play, procedure, start, support, wait

EVERYTHING = [
    *map(lab, TESTS),
    *(call("order_imaging", study=study) for study in STUDIES),
    *map(med, DRUGS),
    *(call("give_fluid", fluid=fluid) for fluid in FLUIDS),
    *(call("transfuse", product=product) for product in BLOOD_PRODUCTS),
    *map(procedure, PROCEDURES),
    support("ventilator"),
]
SEPSIS_BUNDLE = [
    lab("blood_culture_x2"),
    lab("lactate"),
    med("meropenem"),
    med("vancomycin"),
    call("give_fluid", volume_ml=2400),
    med("norepinephrine"),
    support("high_flow"),
]
PRESSORS_AND_OXYGEN = [med("norepinephrine"), support("high_flow")]
# Whatever is cheap, for every condition at once: the best blind script that we could write.
SHOTGUN = [
    med("piperacillin_tazobactam"),
    med("azithromycin"),
    med("norepinephrine"),
    med("dobutamine", dose=2.5),
    support("high_flow"),
    med("insulin", dose=0.02, titrate_to=150),
    med("sodium_zirconium"),
    med("pantoprazole"),
    med("furosemide", dose=3, unit="mg/h"),
    call("give_fluid", volume_ml=500),
]

TREATMENTS = [
    *map(med, DRUGS),
    *(call("give_fluid", volume_ml=volume) for volume in (500, 1000, 2500)),
    *(call("give_fluid", fluid=f, ml_per_hour=rate) for f in FLUIDS for rate in (50, 150)),
    *(call("transfuse", product=p, units=units) for p in BLOOD_PRODUCTS for units in (1, 3)),
    *map(procedure, PROCEDURES),
    *map(support, DEVICES),
    support("ventilator", tidal_volume_ml=380, peep=10),
    med("insulin", dose=0.02, titrate_to=150),
    med("insulin", dose=0.02),
    med("insulin", dose=5, unit="units"),
    med("insulin_glargine", dose=0.12),
    med("furosemide", dose=3, unit="mg/h"),
    med("furosemide", every_hours=8),
    med("dobutamine", dose=2.5),
    med("heparin", dose=8),
    med("alteplase", dose=50),
    med("potassium_chloride", dose=5, unit="mmol/h"),
    med("calcium_gluconate", every_hours=1),
    med("salbutamol", every_hours=4),
    med("sodium_bicarbonate", every_hours=4),
    med("sodium_zirconium", dose=15, every_hours=2),
    *map(wait, (30, 240, 720)),
]


def random_script(rng, calls=TREATMENTS):
    return rng.choices(calls, k=rng.randint(2, 20))


def gain(script, seeds, cluster=None):
    return fmean(play(start(seed, cluster), script).score for seed in seeds)


def random_search(scripts, seeds):
    """The best five of so many random scripts."""
    rng = random.Random(0)
    candidates = [random_script(rng) for _ in range(scripts)]
    return sorted(candidates, key=lambda script: -gain(script, seeds))[:5]


def climb(script, tries, seeds):
    """Improve a script by adding, dropping or swapping one call at a time."""
    rng = random.Random(0)
    best = gain(script, seeds)
    for _ in range(tries):
        at = rng.randrange(len(script))
        new = [rng.choice(TREATMENTS)]
        added, swapped, dropped = script[:at] + new + script[at:], new, []
        changed = rng.choice(
            [added, added, *(script[:at] + each + script[at + 1 :] for each in (swapped, dropped))]
        )
        if changed and (score := gain(changed, seeds)) > best:
            script, best = changed, score
    return script

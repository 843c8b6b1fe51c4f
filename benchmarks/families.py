"""Twins.

Each rate is of 200 cohorts of 30 twin pairs, whose 45 regional values have the covariance of the
left hemisphere of `fdg-ad`. Twins share 80% of their variance. Both twins of a concordant pair are
in one group, a discordant pair has one in each, and a mixed cohort has both kinds and people with
no twin. The disease is 1.3 times the group difference of `fdg-ad`. Each test has 39 permutations,
and the nested methods run one repeat of five folds.
"""

from dataclasses import replace

import numpy as np

from benchmarks.measurement import Measurement, sized
from benchmarks.simulation import GROUPS, METHODS, World, analyse, over_cohorts, rate

COHORTS = sized(200, 2)
PAIRS, SHARED, STRENGTH = 30, 0.8, 1.3
_ROWS = np.arange(2 * PAIRS)
# Each person's family and group.
DESIGNS = {
    "concordant": (_ROWS // 2, _ROWS // 2 % 2),
    "discordant": (_ROWS // 2, _ROWS % 2),
    "mixed": (np.where(_ROWS < 48, _ROWS // 2, _ROWS), np.where(_ROWS < 32, _ROWS // 2, _ROWS) % 2),
}


def twins(world, design, strength, seed):
    """The logs of a cohort, and its facts."""
    rng, (family, case) = np.random.default_rng([seed, 6]), DESIGNS[design]
    common, personal = (world.logs(rng, 0 * case) - world.mean for _ in range(2))
    logs = world.mean + np.sqrt(SHARED) * common[family] + np.sqrt(1 - SHARED) * personal
    return logs + np.outer(strength * case, world.effect), {"group": case, "family_id": family + 1}


def is_found(world, settings, design, strength, seed):
    settings = GROUPS | {"permutations": 39} | settings
    return analyse(
        *twins(world, design, strength, seed), resamples=0, seed=seed, **settings
    ).model.found


def of_method(world, settings):
    for design in DESIGNS:
        found = over_cohorts(is_found, COHORTS, world, settings, design, 0)
        yield rate(f"Found in null cohorts, {design}", found, at_most=0.08)
    found = over_cohorts(is_found, COHORTS, world, settings, "mixed", STRENGTH)
    yield rate("Found with a disease, mixed", found, at_least=0.8)


def measure() -> list[Measurement]:
    world = World.of_fdg()
    return [
        replace(row, column=name, value=row.value.partition(" of ")[0])
        for name in ("SSM", "SVM", "MCP")
        for row in of_method(world, METHODS[name])
    ]

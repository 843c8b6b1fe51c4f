"""Probabilities, and the methods side by side.

Every method is given the same 100 cohorts at each strength of the disease. They are made as for the
error rates, with 0.38, 0.58 and 0.95 times the group difference of `fdg-ad`. That disease is spread
over many regions, which does not suit the methods that select a few. The differential has a third
group, and its AUC is the mean over the groups.

The AUC is that of the saved model in 400 new people of each group. The calibration slope is that of
the truth on the log-odds, in the new people of all cohorts together. It is 1 if the probabilities
are right, and less if they are too bold. The shrinkage of the log-odds was set on other cohorts of
this same simulation.
"""

from collections.abc import Iterator

import pandas as pd

from benchmarks.error_rates import DIFFERENTIAL, slope, three_groups, two_groups
from benchmarks.measurement import Measurement, sized
from benchmarks.simulation import METHODS, World, over_cohorts

COHORTS = sized(100, 2)
STRENGTHS = {"faint": 0.38, "moderate": 0.58, "strong": 0.95}
_UNTESTED = {"permutations": 0, "resamples": 0}


def _of_method(world: World, name: str) -> Iterator[Measurement]:
    design = two_groups if name in METHODS else three_groups
    settings = METHODS.get(name, DIFFERENTIAL) | _UNTESTED
    settings = {"folds": 3} | settings  # where it would leave one out, which the AUC does not need
    runs = {
        level: pd.DataFrame(over_cohorts(design, COHORTS, world, settings, strength))
        for level, strength in STRENGTHS.items()
    }
    for level, run in runs.items():
        yield Measurement(f"AUC, {level}", f"{run['auc'].mean():.2f}", column=name)
    for level, run in runs.items():
        if "odds" in run:
            value = slope(run)
            is_met = 0.75 <= value <= 1.3
            what = f"Calibration slope, {level}"
            yield Measurement(what, f"{value:.2f}", "0.75 to 1.3", is_met, name)


def measure() -> list[Measurement]:
    world = World.of_fdg()
    return [row for name in (*METHODS, "Differential") for row in _of_method(world, name)]

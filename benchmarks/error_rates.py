"""Error rates on simulated cohorts whose truth is known.

Each rate is of 200 cohorts, and it misses only if its 99% binomial interval excludes the target. A
cohort is 20 cases and 20 controls with 45 regional values, which have the covariance of the left
hemisphere of `fdg-ad`. The nested methods run one repeat of five folds, and power is measured with
39 permutations. The differential has a third group, with a second disease, and its AUC is the mean
over the groups.

Every method is given the same cohorts. The disease is 0.58 (moderate) or 0.95 (strong) times the
group difference of `fdg-ad`. The truth is that of the saved model in 400 new people of each group.

In the paired cohorts a person's second scan keeps 90% of the variance of the first. In those with
an age gap, the cases are nine years older and a year of age adds a tenth of the group difference.
Two methods are equally good when the same one is given two independent cohorts with the same labels
and folds. An interval's width is relative to that of resampling fixed scores.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import logit

from benchmarks.measurement import Measurement, sized
from benchmarks.simulation import (
    GROUPS,
    METHODS,
    PER_GROUP,
    World,
    analyse,
    decisions,
    over_cohorts,
    rate,
)
from bidsssm.core.errors import InputError
from bidsssm.estimators.regression import fit_logistic
from bidsssm.estimators.statistics import auc
from bidsssm.model.reference import z_limits
from bidsssm.validation.performance import auc_difference

COHORTS = sized(200, 2)
NEW = 400
CASE, NEW_CASE = np.arange(2 * PER_GROUP) % 2, np.arange(2 * NEW) % 2
THREE = np.arange(3 * PER_GROUP) % 3
STRENGTHS = {"null": 0, "moderate": 0.58, "strong": 0.95}
LEVELS = {"null": {}, "moderate": {"permutations": 0}, "strong": {"permutations": 39}}
DIFFERENTIAL = {
    "method": "differential",
    "classifier": "ssm",
    "group_column": "group",
    "control": "0",
    "cases": ["1", "2"],
    "folds": 5,
    "repeats": 1,
}


def _interval(result, truth, seed):
    if not result.outcomes["held-out"].resampled:
        return {}
    fixed = result.fit.target.assess(replace(result.outcomes["held-out"], resampled=None), seed)
    lower, upper = result.model.performance.held_out.auc_interval
    return {
        "covers": lower <= truth <= upper,
        "width": upper - lower,
        "fixed_width": np.ptp(fixed.summary.auc_interval),
    }


def two_groups(world, settings, strength, seed):
    rng = np.random.default_rng([seed, 1])
    result = analyse(
        world.logs(rng, strength * CASE),
        {"group": CASE},
        seed=seed // 10,
        **GROUPS | settings,
    )
    scores, reference = (
        decisions(result, world.logs(rng, strength * NEW_CASE)),
        result.model.controls,
    )
    controls, truth = scores[NEW_CASE == 0], float(auc(scores, NEW_CASE == 1))
    row = {
        "found": result.model.found,
        "auc": truth,
        "outcomes": result.outcomes["held-out"],
        "truth": NEW_CASE,
        **_interval(result, truth, seed),
    }
    if result.fit.differences:
        row["empty"] = result.fit.differences.p.min() > 0.05
    if reference.sd and controls.std() > 0:
        z = (controls.mean() + 2 * controls.std() - reference.mean) / reference.sd
        low, high = z_limits(reference, np.array([z]), reference.count)
        row["z_covers"] = low[0] <= 2 <= high[0]
        row["above"] = np.mean(controls > reference.mean + reference.normal_limit * reference.sd)
    if odds := reference.probability:
        row["odds"] = odds.slope * scores + odds.intercept
    return row


def paired(world, settings, seed):
    rng, nobody = np.random.default_rng([seed, 2]), np.zeros(2 * PER_GROUP)
    own = np.repeat(world.logs(rng, nobody[:PER_GROUP]) - world.mean, 2, axis=0)
    logs = world.mean + np.sqrt(0.9) * own + np.sqrt(0.1) * (world.logs(rng, nobody) - world.mean)
    facts = {"participant_id": np.arange(2 * PER_GROUP) // 2, "session_id": CASE, "group": CASE}
    return analyse(logs, facts, resamples=0, seed=seed, **GROUPS | settings).model.found


def age_gap(world, settings, seed):
    rng = np.random.default_rng([seed, 3])
    age = rng.normal(62 + 9 * CASE, 8)
    settings = GROUPS | {"permutations": 99} | settings | {"covariates": "age"}
    return analyse(
        world.logs(rng, (age - 66) / 10),
        {"group": CASE, "age": age},
        resamples=0,
        seed=seed,
        **settings,
    ).model.found


def three_groups(world, settings, strength, seed):
    rng, new = np.random.default_rng([seed, 4]), np.arange(3 * NEW) % 3

    def logs(labels):
        second = np.outer(strength * (labels == 2), world.effect[::-1])
        return world.logs(rng, strength * (labels == 1)) + second

    result = analyse(logs(THREE), {"group": THREE}, seed=seed, **settings)
    chances, right = decisions(result, logs(new))[:, -3:], np.equal.outer(new, range(3))
    truth = auc(chances.T, right.T).mean()
    row = {
        "found": result.model.found,
        "auc": truth,
        "empty": min(one.p.min() for one in result.details.differences) > 0.05,
        "odds": logit(chances.clip(1e-9, 1 - 1e-9)),
        "truth": right,
    }
    return row | _interval(result, truth, seed)


def three_groups_with_an_age_gap(world, settings, seed):
    rng = np.random.default_rng([seed, 5])
    age = rng.normal(62 + 9 * (THREE > 0), 8)
    logs, facts = world.logs(rng, (age - 66) / 10), {"group": THREE, "age": age}
    try:
        result = analyse(logs, facts, resamples=0, seed=seed, covariates="age", **settings)
    except InputError:  # an extreme age can make a scan unlike the rest; that counts against us
        return True
    return result.model.found


def slope(run):
    odds, truth = (np.ravel(list(run[column])) for column in ("odds", "truth"))
    return fit_logistic(odds[np.newaxis, :, np.newaxis], truth[np.newaxis] == 1).slopes[0, 0]


def _findings(world, name, settings, runs):
    yield rate("Found in null cohorts", runs["null"]["found"], at_most=0.08)
    if name in METHODS:
        found = over_cohorts(paired, COHORTS, world, settings)
        yield rate("Found in paired null cohorts", found, at_most=0.08)
    design = age_gap if name in METHODS else three_groups_with_an_age_gap
    found = over_cohorts(design, COHORTS, world, settings)
    yield rate("Found with only an age gap", found, at_most=0.08)
    yield rate("Found with a strong disease", runs["strong"]["found"], at_least=0.8)
    if "empty" in runs["null"]:
        empty = runs["null"]["empty"]
        yield rate("The family-wise map of a null cohort is empty", empty, at_least=0.92)


def _intervals(runs):
    for level, run in runs.items():
        yield Measurement(f"True AUC, {level}", f"{run['auc'].mean():.2f}")
        yield rate(f"The interval covers it, {level}", run["covers"], at_least=0.9)
    wider = max(run["width"].mean() / run["fixed_width"].mean() for run in runs.values())
    yield Measurement("Its width, at most", f"{wider:.1f}", "about 2", bool(wider < 2.25))


def _scores(runs):
    both = pd.concat([runs["moderate"], runs["strong"]])
    yield rate("z's interval covers a true z of 2", both["z_covers"].dropna(), at_least=0.9)
    above = both["above"].mean()
    yield Measurement(
        "New controls above the normal limit", f"{above:.1%}", "3 to 8%", 0.03 <= above <= 0.08
    )
    # Ten cohorts in a row have the same labels and seed, and so share folds and resamples.
    own = runs["moderate"]["outcomes"]
    twins = [own[(at - at % 10 + (at + 1) % 10) % COHORTS] for at in range(COHORTS)]
    differ = [auc_difference(a, b).p <= 0.05 for a, b in zip(own, twins, strict=True)]
    yield rate("Equally good methods differ", differ, at_most=0.08)


def of_method(world, name):
    design, settings = (
        (two_groups, METHODS[name]) if name in METHODS else (three_groups, DIFFERENTIAL)
    )

    def run(own, strength):
        return pd.DataFrame(over_cohorts(design, COHORTS, world, settings | own, strength))

    runs = {level: run(own, STRENGTHS[level]) for level, own in LEVELS.items()}
    yield from _findings(world, name, settings, runs)
    yield from _intervals(runs)
    if name in METHODS:
        yield from _scores(runs)


def measure() -> list[Measurement]:
    world = World.of_fdg()
    return [
        replace(row, column=name, value=row.value.partition(" of ")[0])
        for name in (*METHODS, "Differential")
        for row in of_method(world, name)
    ]

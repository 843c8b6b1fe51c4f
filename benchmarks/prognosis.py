"""Prognosis and trials.

No real follow-up data were available, so all times and treatments are simulated. Each person has 45
regions that vary as those of `fdg-ad` do, and a severity of its disease. A cohort has 100 people,
followed for one to seven years, of whom about 60 have the event. With sites, one of three has
higher scores and three times the hazard. The locked pattern is an SSM of 30 patients and 30
controls. Trials have visits at 0, 6, 12 and 24 months, at uneven times, and one in seven is missed.
Each row is of 200 cohorts, through `bidsssm.derive`. A rate misses only if its 99% interval
excludes the target.

For the last rows, a trial is sized for a slowing of 30% at 80% power from 2,000 untreated people,
and 400 trials of that size are then analysed, with nobody lost.
"""

import tempfile
from pathlib import Path
from unittest import mock

import nibabel as nib
import numpy as np
import pandas as pd
import scipy

import bidsssm
from benchmarks.measurement import Measurement, sized
from benchmarks.simulation import World, analyse, decisions, over_cohorts, rate
from bidsssm.demo.scans import Simulator
from bidsssm.estimators.event_times.concordance import pairs_of
from bidsssm.methods.trial import sample_size
from bidsssm.model.file import read_model

COHORTS = sized(200, 2)
PEOPLE = 100
SURVIVAL = {"method": "survival", "time": "months", "event": "event"}
DERIVED = SURVIVAL | {"log": True, "bootstraps": 0, "repeats": 2}
ARMS = {"group_column": "arm", "case": "drug", "control": "placebo"}
YEARS = np.array([0, 0.5, 1, 2])
RATE = 0.2  # of the severity, in a year


def _table(logs):
    return pd.DataFrame(np.exp(logs)).add_prefix("r")


def _locked(world, folder):
    rng = np.random.default_rng(10**6)
    groups = np.repeat(["HC", "AD"], 30)
    values = _table(world.logs(rng, (groups == "AD") * rng.normal(1, 0.3, 60)))
    keys = {"group_column": "group", "case": "AD", "control": "HC", "bootstraps": 0}
    bidsssm.derive(values, {"group": groups}, **keys).save(folder)
    (path,) = folder.rglob("*_model.zip")
    return path


def _z(path, logs):
    model = read_model(path)
    scores = np.array([model.decision(model.preparation(row)) for row in np.exp(logs)])
    return (scores - model.controls.mean) / model.controls.sd


def follow_up(rng, log_hazards):
    until_event = np.ceil(rng.exponential(50 / np.exp(log_hazards)))
    until_loss = np.ceil(rng.uniform(12, 84, len(log_hazards)))
    months = np.minimum(until_event, until_loss)
    return pd.DataFrame({"months": months, "event": (until_event <= until_loss).astype(int)})


def _cohort(world, rng, has_sites, people=PEOPLE):
    """Logs, each person's severity, what the site adds to the log hazard, and further facts."""
    severity = rng.normal(0.6, 0.5, people)
    site = np.arange(people) % 3
    is_odd = (site == 0) * has_sites
    logs = world.logs(rng, severity + 0.5 * is_odd)
    return logs, severity, np.log(3) * is_odd, {"site": site} if has_sites else {}


def _hazard_ratio(world, path, log_ratio, has_sites, seed):
    """Whether it is found, and whether the intervals cover the true ratio and one person's risk."""
    rng = np.random.default_rng(seed)
    logs, _, of_sites, facts = _cohort(world, rng, has_sites)
    z = _z(path, logs)
    facts = follow_up(rng, log_ratio * (z - 2) + of_sites).assign(**facts)
    derived = bidsssm.derive(_table(logs), facts, model=path, horizon=24, repeats=1, **SURVIVAL)
    _, _, lower, upper, p = derived.tables["hazards"].iloc[0]
    risk = 1 - np.exp(-24 / 50 * np.exp(log_ratio * (z[1] - 2)))
    low, high = derived.scores.loc[1, ["risk_lower", "risk_upper"]]
    return p < 0.05, lower <= np.exp(log_ratio) <= upper, low <= risk <= high


def _derived_null(world, has_sites, has_age, seed):
    rng = np.random.default_rng(seed)
    logs, severity, of_sites, facts = _cohort(world, rng, has_sites)
    facts = follow_up(rng, of_sites + has_age * 1.5 * (severity - 0.6)).assign(**facts)
    keys = DERIVED | ({"covariates": "age"} if has_age else {})
    return analyse(logs, facts.assign(age=60 + 10 * severity), resamples=0, **keys).model.found


def _derived_effect(world, seed):
    """Whether it is found, and whether its interval covers its concordance in new people."""
    rng = np.random.default_rng(seed)
    logs, severity, *_ = _cohort(world, rng, False, PEOPLE + 1000)
    facts = follow_up(rng, 1.5 * (severity - 0.6))
    result = analyse(logs[:PEOPLE], facts[:PEOPLE], **DERIVED | {"permutations": 19})
    signed = (facts["months"] * (2 * facts["event"] - 1)).to_numpy()[PEOPLE:]
    true = pairs_of(decisions(result, logs[PEOPLE:])[np.newaxis], signed).concordance
    lower, upper = result.model.performance.held_out.concordance_interval
    return result.model.found, lower <= true <= upper


def _recovery(seed):
    """In the voxels of the demo's scans, at 6 mm."""
    rng = np.random.default_rng(seed)
    simulator = Simulator(voxel_mm=6)
    severity = rng.normal(0.6, 0.5, PEOPLE)
    scans = [simulator.scan(rng, {"PD": each}) for each in severity]
    images = [nib.Nifti1Image(np.float32(scan), simulator.grid.matrix) for scan in scans]
    keys = DERIVED | {"permutations": 0, "space": "MNI152NLin2009aSym", "tracer": "FDG"}
    derived = bidsssm.derive(images, follow_up(rng, 1.5 * (severity - 0.6)), **keys)
    weights = derived.pattern.get_fdata()
    return np.corrcoef(weights[weights != 0], simulator.topographies["PD"][weights != 0])[0, 1]


def _visits(world, rng, per_arm, slowing, has_sites=False, missed=1 / 7):
    """A person keeps their own deviations, and each visit adds a third as much again."""
    person = np.repeat(np.arange(2 * per_arm), len(YEARS))
    visit = np.tile(np.arange(len(YEARS)), 2 * per_arm)
    years = YEARS[visit] + (visit > 0) * rng.normal(0, 0.05, len(visit))
    site = person // 2 % 2 * has_sites
    rates = RATE * (1 - slowing * (person % 2)) + rng.normal(0, 0.1, 2 * per_arm)[person]
    logs = world.logs(rng, rng.normal(0.8, 0.3, 2 * per_arm))[person]
    logs += np.outer((rates + 0.1 * site) * years + 0.3 * site, world.effect)
    logs += (world.logs(rng, 0 * years) - world.mean) / 3
    facts = pd.DataFrame({"participant_id": person, "session_id": visit, "years": years})
    facts["arm"] = np.where(person % 2, "drug", "placebo")
    if has_sites:
        facts["site"] = site
    came = (visit == 0) | (rng.random(len(visit)) >= missed)
    return logs[came], facts[came].reset_index(drop=True)


def _analysed(path, logs, facts, **keys):
    keys |= {"method": "trial", "model": path, "time": "years"}
    with mock.patch.object(sample_size, "RESAMPLES", 5):  # for an interval that is not measured
        return bidsssm.derive(_table(logs), facts, **keys)


def _trial(world, path, per_arm, slowing, has_sites, seed):
    """Whether it is found, and whether the intervals cover the difference and the slowing."""
    visits = _visits(world, np.random.default_rng(seed), per_arm, slowing, has_sites)
    difference, percent = _analysed(path, *visits, **ARMS).tables["effect"].itertuples()
    per_severity = np.diff(_z(path, world.mean + np.outer([0, 1], world.effect))).item()
    covers = difference.lower <= -slowing * RATE * per_severity <= difference.upper
    return (
        difference.p < 0.05,
        covers,
        not (percent.lower > 100 * slowing or percent.upper < 100 * slowing),
    )


def _by_own_slopes(world, path, per_arm, seed):
    logs, facts = _visits(world, np.random.default_rng(seed), per_arm, 0.3, missed=0)
    years = facts["years"].to_numpy().reshape(-1, len(YEARS))
    years = years - years.mean(axis=1, keepdims=True)
    slopes = (_z(path, logs).reshape(years.shape) * years).sum(axis=1) / (years**2).sum(axis=1)
    return scipy.stats.ttest_ind(slopes[::2], slopes[1::2]).pvalue < 0.05


def _by_the_mixed_model(world, path, per_arm, seed):
    visits = _visits(world, np.random.default_rng(seed), per_arm, 0.3, missed=0)
    return _analysed(path, *visits, **ARMS).tables["effect"]["p"][0] < 0.05


def _of_survival(world, path):
    rows = []
    for has_sites, where in ((False, ""), (True, ", with sites")):
        null, *_ = np.transpose(over_cohorts(_hazard_ratio, COHORTS, world, path, 0, has_sites))
        _, ratio, risk = np.transpose(
            over_cohorts(_hazard_ratio, COHORTS, world, path, 0.4, has_sites)
        )
        new = over_cohorts(_derived_null, COHORTS, world, has_sites, False)
        rows += [
            rate(f"Locked pattern{where}: nulls found", null, at_most=0.08),
            rate(f"Locked pattern{where}: hazard ratios covered", ratio, at_least=0.9),
            rate(f"Locked pattern{where}: a person's risk covered", risk, at_least=0.9),
            rate(f"New pattern{where}: nulls found", new, at_most=0.08),
        ]
    of_age = over_cohorts(_derived_null, COHORTS, world, False, True)
    power, covered = np.transpose(over_cohorts(_derived_effect, COHORTS, world))
    r = np.array(over_cohorts(_recovery, sized(10, 2)))
    return [
        *rows,
        rate("New pattern of a covariate's effect alone: found", of_age, at_most=0.08),
        Measurement("New pattern: effects found", f"{power.mean():.1%} of {len(power)}"),
        rate("New pattern: concordance in new people covered", covered, at_least=0.9),
        Measurement(
            "New pattern of voxels: r with the planted one, in 10 cohorts",
            f"{r.mean():.2f} (lowest {r.min():.2f})",
            "at least 0.85",
            bool(r.mean() >= 0.85),
        ),
    ]


def _of_trials(world, path):
    rows = []
    for per_arm, has_sites in ((10, False), (10, True), (40, True)):
        who = f"Trial of {per_arm} an arm{', with sites' if has_sites else ''}"
        null, *_ = np.transpose(over_cohorts(_trial, COHORTS, world, path, per_arm, 0, has_sites))
        _, covered, slowing = np.transpose(
            over_cohorts(_trial, COHORTS, world, path, per_arm, 0.5, has_sites)
        )
        rows += [
            rate(f"{who}: nulls found", null, at_most=0.08),
            rate(f"{who}: differences covered", covered, at_least=0.9),
        ]
        if not has_sites:
            rows.append(rate(f"{who}: slowings covered", slowing, at_least=0.9))
    history = _visits(world, np.random.default_rng(10**6), 1000, 0)
    (size,) = _analysed(path, *history, slowing=0.3).tables["samplesize"].itertuples()
    for how, analysis, per_arm in (
        ("`per_arm`, by people's own slopes", _by_own_slopes, size.per_arm),
        ("`per_arm`, by `trial`", _by_the_mixed_model, size.per_arm),
        ("`with_common_baseline`, by `trial`", _by_the_mixed_model, size.with_common_baseline),
    ):
        hits = over_cohorts(analysis, 2 * COHORTS, world, path, per_arm)
        rows.append(rate(f"Power at {how} ({per_arm} an arm)", hits, at_least=0.75, at_most=0.85))
    return rows


def measure() -> list[Measurement]:
    world = World.of_fdg()
    with tempfile.TemporaryDirectory() as name:
        path = _locked(world, Path(name, "locked"))
        return [*_of_survival(world, path), *_of_trials(world, path)]

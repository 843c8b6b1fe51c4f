"""Several scanners.

The simulated cohorts are those of the error rates above. A scanner adds its own offset to every
region and scales each region's variation by its own gain, of SD 15%. In the null cohorts, 80% of
the cases and 20% of the controls come from the second of two scanners. The others have three
scanners with 30 people each, of whom 30, 50 and 70% have the disease.

`travelling-heads` has 10 people on 6 scanners (ON-Harmony): the figure is the SD of a person's
row-centred log volumes over their first sessions, with the person held out of the harmonisation
and without the one corrupt row, which bidsssm names.
`thickness-sites` has 1,078 people at 23 sites (1000 Functional Connectomes): each of ten folds is
harmonised from the others with age protected, and then classified by a shrinkage discriminant or
given to ridge regression.
"""

import warnings

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold

from benchmarks.measurement import Measurement, real_data, sized
from benchmarks.simulation import (
    FEATURES,
    GROUPS,
    METHODS,
    World,
    analyse,
    decisions,
    over_cohorts,
    rate,
)
from bidsssm.core.cohort import SITE
from bidsssm.estimators.gram import transform_scans
from bidsssm.estimators.harmonisation import fit_effects
from bidsssm.estimators.resampling import crossed
from bidsssm.validation.outcome_target import q_squared

COHORTS = sized(200, 2)
NEW = 200
WAYS = ("mean", "combat")


def scanners(world, rng, count):
    """A function that gives logs as these scanners would measure them."""
    offsets, gains = (
        rng.normal(0, 0.05, (count, FEATURES)),
        rng.lognormal(0, 0.15, (count, FEATURES)),
    )
    return lambda logs, site: world.mean + offsets[site] + gains[site] * (logs - world.mean)


def confounded_null(world, settings, seed):
    rng, case = np.random.default_rng([seed, 6]), np.repeat([0, 1], 20)
    site = np.repeat([0, 1, 0, 1], [16, 4, 4, 16])
    logs = scanners(world, rng, 2)(world.logs(rng, 0 * case), site)
    result = analyse(
        logs,
        {"group": case, "scanner": site},
        resamples=0,
        seed=seed,
        **GROUPS | settings | {"permutations": 99},
    )
    return result.model.found, result.model.performance.held_out.auc


def three_scanners(world, way, seed):
    rng, site = np.random.default_rng([seed, 7]), np.repeat([0, 1, 2], 30)
    case = (np.arange(90) % 30 < np.array([9, 15, 21])[site]).astype(int)
    scan, settings = (
        scanners(world, rng, 3),
        GROUPS | METHODS["SSM"] | {"permutations": 0, "folds": 10, "harmonise": way},
    )
    result = analyse(
        scan(world.logs(rng, 1.5 * case), site),
        {"group": case, "scanner": site},
        resamples=0,
        seed=seed,
        **settings,
    )
    above = []
    for name, own in result.model.controls.sites.items():
        scores = decisions(result, scan(world.logs(rng, np.zeros(NEW)), int(name)), {SITE: name})
        above.append(np.mean(scores > own.mean + own.normal_limit * own.sd))
    return np.corrcoef(result.model.decision.weights, world.effect)[0, 1], *above


def harmonised(rows, sites, protected, train, way):
    if way == "none":
        return rows
    centred = protected[train] - protected[train].mean(axis=0)
    effects = fit_effects(
        rows[train],
        sites[train],
        centred,
        site_count=sites.max() + 1,
        combat=way == "combat",
        doubted=protected.shape[1],
    )
    return np.array(
        [effects.without_site(row, site) for row, site in zip(rows, sites, strict=True)]
    )


def travelling_heads(way):
    root = real_data() / "travelling-heads"
    table = pd.read_csv(root / "sessions.tsv", sep="\t").merge(
        pd.read_csv(root / "phenotype/volumes.tsv", sep="\t")
    )
    is_corrupt = (table["participant_id"] == "sub-14230") & (
        table["session_id"] == "ses-NOT1ACH001"
    )
    table = table[~is_corrupt].drop_duplicates(["participant_id", "scanner"])
    volumes = table.select_dtypes("number")
    logs = transform_scans(volumes.loc[:, (volumes > 0).all()].to_numpy())
    people, sites = (
        crossed(table["participant_id"].to_numpy()),
        crossed(table["scanner"].to_numpy()),
    )
    variances = []
    for person in np.unique(people):
        rows = harmonised(logs, sites, logs[:, :0], people != person, way)
        variances.append(rows[people == person].var(axis=0, ddof=1).mean())
    return np.sqrt(np.mean(variances))


def thickness_sites(way):
    root = real_data() / "thickness-sites"
    table = pd.read_csv(root / "participants.tsv", sep="\t").merge(
        pd.read_csv(root / "phenotype/thickness.tsv", sep="\t")
    )
    values, age, sites = (
        table.filter(like="thickness").to_numpy(),
        table[["age"]].to_numpy(),
        crossed(table["site"].to_numpy()),
    )
    named, predicted = np.empty_like(sites), np.empty(len(age))
    for train, test in KFold(10, shuffle=True, random_state=0).split(values):
        rows = harmonised(values, sites, age, train, way)
        # One site has three people, of whom a fold may train on one.
        warnings.filterwarnings("ignore", "Only one sample")
        named[test] = (
            LinearDiscriminantAnalysis("lsqr", shrinkage="auto")
            .fit(rows[train], sites[train])
            .predict(rows[test])
        )
        predicted[test] = (
            RidgeCV(np.geomspace(0.01, 1000, 20))
            .fit(rows[train], age[train, 0])
            .predict(rows[test])
        )
    return np.mean(named == sites), float(q_squared(predicted, age[:, 0]))


def measure(cohorts=COHORTS) -> list[Measurement]:
    world, rows = World.of_fdg(), []
    for name, way in (("SSM", "mean"), ("SSM", "combat"), ("SVM", "mean"), ("Ranked SVM", "mean")):
        found, areas = zip(
            *over_cohorts(confounded_null, cohorts, world, METHODS[name] | {"harmonise": way}),
            strict=True,
        )
        rows.append(
            rate(
                f"{name}, `{way}`: found in null cohorts at 80:20, whose mean held-out AUC is "
                f"{np.mean(areas):.2f}",
                found,
                at_most=0.08,
            )
        )
    for way in WAYS:
        r, *above = np.mean(over_cohorts(three_scanners, cohorts, world, way), axis=0)
        rows.append(
            Measurement(
                f"`{way}`: recovery of the planted pattern from three scanners",
                f"r = {r:.2f}",
                "0.9",
                bool(r >= 0.9),
            )
        )
        shares = ", ".join(f"{share:.1%}" for share in above)
        rows.append(
            Measurement(
                f"`{way}`: new controls above the limit at each",
                shares,
                "3 to 8%",
                bool(0.03 <= min(above) <= max(above) <= 0.08),
            )
        )
    before, (recognised, unharmonised) = travelling_heads("none"), thickness_sites("none")
    for way in WAYS:
        sd, (share, q2) = travelling_heads(way), thickness_sites(way)
        rows += [
            Measurement(
                f"`{way}`: a travelling head's SD, from {before:.3f}",
                f"{sd:.3f}",
                "0.085 or less",
                bool(sd <= 0.085),
            ),
            Measurement(
                f"`{way}`: sites recognised by thickness, from {recognised:.0%}",
                f"{share:.0%}",
                "under 35%",
                bool(share < 0.35),
            ),
            Measurement(
                f"`{way}`: Q² of age, from {unharmonised:.2f}",
                f"{q2:.2f}",
                "near 0.59",
                bool(abs(q2 - 0.59) < 0.04),
            ),
        ]
    return rows

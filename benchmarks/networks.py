"""The stability of a network pattern.

Each of 30 draws derives a model from 33 patients and 33 controls of `fdg-ad`, in the regions of
`aal95`, and is judged on the other 30 people. The atlas is also moved by 2 mm, each way along each
axis, and the figure is the lowest correlation of any draw's pattern with itself.

The closed form that the resamples use is compared with the solver on the disease PCs of 200
resamples. The null cohorts are those of the error rates above.
"""

from collections.abc import Iterator

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks.measurement import Measurement, real_data, sized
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
from bidsssm.estimators.gram import transform_scans
from bidsssm.estimators.networks.composite import disease_components, partition_centralities
from bidsssm.estimators.networks.glasso import GraphSolver
from bidsssm.estimators.networks.graphs import GraphChoice, signed_centrality
from bidsssm.estimators.statistics import auc
from bidsssm.images.atlases import aal95, regional_means

DRAWS = sized(30, 2)
NULL_COHORTS = sized(200, 2)
MOVES_MM = np.vstack([np.zeros(3), 2 * np.eye(3), -2 * np.eye(3)])
UNTESTED = GROUPS | METHODS["Network"] | {"permutations": 0, "folds": 3, "repeats": 1}


def _regional_logs():
    """(moves, people, regions)"""
    logs = []
    for path in sorted((real_data() / "fdg-ad").glob("sub-*/pet/*.nii.gz")):
        scan = nib.load(path)
        values = np.where(scan.get_fdata() > 0, scan.get_fdata(), np.nan)
        affines = [nib.affines.from_matvec(np.eye(3), move) @ scan.affine for move in MOVES_MM]
        logs.append(np.log([regional_means(values, affine, aal95()) for affine in affines]))
    return np.swapaxes(logs, 0, 1)


def _draw(moved_logs, is_ill, seed):
    rng = np.random.default_rng(seed)
    chosen = [rng.choice(np.flatnonzero(is_ill == ill), 33, replace=False) for ill in (0, 1)]
    derives = np.isin(range(len(is_ill)), chosen)

    def derived(logs, pattern):
        facts = {"group": is_ill[derives].astype(int)}
        return analyse(logs[derives], facts, resamples=0, pattern=pattern, **UNTESTED)

    logs, *others = moved_logs
    results = {pattern: derived(logs, pattern) for pattern in ("composite", "partition")}
    row = {
        pattern: float(auc(decisions(result, logs[~derives]), is_ill[~derives]))
        for pattern, result in results.items()
    }
    weights = results["composite"].model.decision.weights
    moved = [derived(each, "composite").model.decision.weights for each in others]
    return row | {"r": np.corrcoef(weights, moved)[0, 1:].min()}


def _closed_form(logs, is_ill) -> Iterator[Measurement]:
    rows = transform_scans(np.exp(logs))
    components = disease_components(rows, is_ill.astype(int), sized(200, 5), 0)
    choice = GraphChoice()
    exact = []
    for component in components:
        solver = GraphSolver(np.outer(component, component))
        graph = solver.fit(choice.partition_penalty * solver.largest_penalty)
        exact.append(signed_centrality(graph.adjacency, component))
    quick = partition_centralities(components, choice)
    each = [np.corrcoef(pair)[0, 1] for pair in zip(exact, quick, strict=True)]
    yield Measurement(
        "The closed form against the solver, in one resample",
        f"r = {np.mean(each):.3f} (lowest {min(each):.3f})",
        "at least 0.99",
        bool(np.mean(each) >= 0.99),
    )
    r = np.corrcoef(np.mean(exact, axis=0), quick.mean(axis=0))[0, 1]
    yield Measurement("The same, in their mean", f"r = {r:.4f}", "at least 0.99", bool(r >= 0.99))


def _is_found(world, seed):
    labels = np.arange(2 * PER_GROUP) % 2
    logs = world.logs(np.random.default_rng([seed, 1]), np.zeros(len(labels)))
    settings = GROUPS | METHODS["Network"] | {"permutations": 39}
    return analyse(logs, {"group": labels}, resamples=0, seed=seed, **settings).model.found


def measure() -> list[Measurement]:
    people = pd.read_csv(real_data() / "fdg-ad" / "participants.tsv", sep="\t")
    is_ill = (people["diagnosis"] == "AD").to_numpy()
    logs = _regional_logs()
    draws = pd.DataFrame(over_cohorts(_draw, DRAWS, logs, is_ill))
    areas, single = draws["composite"], draws["partition"]
    poor = int((areas < 0.8).sum())
    found = over_cohorts(_is_found, NULL_COHORTS, World.of_fdg())
    return [
        Measurement(
            "AUC in new people",
            f"{areas.mean():.3f} (lowest {areas.min():.2f})",
            "at least 0.91",
            bool(areas.mean() >= 0.91),
        ),
        Measurement("Draws under 0.80", f"{poor} of {DRAWS}", "at most one", poor <= 1),
        Measurement(
            'The AUC with `pattern = "partition"`',
            f"{single.mean():.3f} (lowest {single.min():.2f})",
        ),
        Measurement(
            "The pattern, with the atlas moved",
            f"r = {draws['r'].min():.3f}",
            "at least 0.9",
            bool(draws["r"].min() >= 0.9),
        ),
        *_closed_form(logs[0], is_ill),
        rate("Found in null cohorts", found, at_most=0.08),
    ]

"""What robust scoring costs.

Each draw derives a pattern from some of the aligned scans of `fdg-ad`, and scores the others. For
Alzheimer's disease it takes 33 patients and 33 controls. **The other four diseases are planted,**
in 17 of 34 real controls, and the remaining 16 are scored with and without the disease. A shift is
the RMS change of the score on the [simulated scanners](#other-scanners-and-accidents), in SDs of
the controls. Each figure is the mean of 60 draws, on every seventh voxel.

A null cohort is 34 of the controls with random labels. The share of new controls above the normal
limit is over 200 draws of Alzheimer's disease.
"""

import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

import bidsssm
from benchmarks.measurement import Measurement, sized
from benchmarks.scanners import (
    CONTROL,
    SCANNERS,
    original,
    reconstructed,
    source,
    validation_people,
)
from bidsssm.api.given_scans import stated_of
from bidsssm.core.spaces import VoxelSpace
from bidsssm.estimators.gram import compact, is_valid
from bidsssm.estimators.robust.scanner_filter import ScannerFilter
from bidsssm.estimators.robust.shrinkage import robust_ssm
from bidsssm.estimators.ssm.fitting import RuleName, Ssm
from bidsssm.estimators.statistics import auc, normal_limit
from bidsssm.estimators.types import Floats, Ints, Procedure
from bidsssm.images.preparation import ScanStore
from bidsssm.images.registration import all_points
from bidsssm.images.scanner_effects import MeanImage, scanner_changes
from bidsssm.inputs.features.assembly import assemble
from bidsssm.inputs.readers.in_memory import read_scans
from bidsssm.model.file import read_model
from bidsssm.model.schema import FittedModel
from bidsssm.pipeline.new_scans import find_new_scans
from bidsssm.validation.cross_validation import CvOptions, validate
from bidsssm.validation.targets import TwoGroups
from bidsssm.validation.task import Task

DRAWS = sized(60, 1)
RATE_DRAWS = sized(200, 1)
EVERY_SEVENTH = slice(None, None, 7)
ALZHEIMERS = "Alzheimer's"
SPACE = "IXI549Space"
# Centres in mm on the right, radii, and weights.
PARKINSONS_LIKE = (
    ((24, 0, 2), 14, 1),
    ((12, -18, 6), 10, 1),
    ((5, -28, -32), 12, 1),
    ((20, -60, -32), 20, 0.6),
    ((35, -22, 58), 14, 0.6),
    ((42, -66, 34), 22, -0.8),
    ((32, 14, 52), 16, -0.6),
)


class Draw(NamedTuple):
    rows: Floats
    labels: Ints
    new_rows: Floats
    new_labels: Ints


@dataclass(frozen=True)
class Scans:
    """As the default model prepares them."""

    rows: Floats
    labels: Ints
    scanner: ScannerFilter
    diseases: dict[str, Floats]
    at_home: Floats  # the validation scans, once for each scanner
    elsewhere: Floats


def _aligned(model: FittedModel, paths: dict[str, Path]) -> Iterator[Floats]:
    """Each whole volume, in the order of the paths."""
    stated = stated_of({"suffix": "pet"}, SPACE, "FDG", None, None)
    for person, path in paths.items():
        table, _ = read_scans([path], {"participant_id": [person]}, stated)
        scans = find_new_scans(table, model)
        store = ScanStore()
        store.fill(scans.jobs)
        yield assemble(scans.sets, store).rows[0]


def _planted(space: VoxelSpace) -> dict[str, Floats]:
    """Changes of the log, faint enough that no score finds every patient."""
    x, y, z = all_points(space.grid).T.reshape(3, *space.grid.shape)
    spots = sum(
        weight * (np.hypot(np.hypot(np.abs(x) - at[0], y - at[1]), z - at[2]) < radius)
        for at, radius, weight in PARKINSONS_LIKE
    )
    shapes = {
        "Both frontal lobes": -0.11 * ((y > 10) & (z > -15)),
        "One hemisphere": -0.055 * (x < 0),
        "Cerebellum": -0.2 * ((z < -22) & (y < -38)),
        "Parkinson's-like": 0.13 * spots,
    }
    smoothed = {name: ndimage.gaussian_filter(shapes[name], 1.7)[space.mask] for name in shapes}
    return {name: (logs - logs.mean())[EVERY_SEVENTH] for name, logs in smoothed.items()}


def _scans(folder: Path) -> Scans:
    people = pd.read_csv(source() / "participants.tsv", sep="\t", index_col="participant_id")
    groups = {"group_column": "diagnosis", "case": "AD", "control": CONTROL}
    quick = {"permutations": 0, "bootstraps": 0, "derive_on": {"cohort": "derivation"}}
    bidsssm.derive(source(), **groups, **quick).model.save(folder / "model.zip")
    model = read_model(folder / "model.zip")
    space = model.space
    assert isinstance(space, VoxelSpace)

    def prepared(volume: Floats) -> Floats:
        return model.preparation(volume[space.mask.ravel()])[EVERY_SEVENTH]

    volumes = np.array(list(_aligned(model, {person: original(person) for person in people.index})))
    rows = np.array([prepared(volume) for volume in volumes])
    levelled = volumes / np.nanmean(volumes[:, space.mask.ravel()], axis=1, keepdims=True)
    mean = np.where(is_valid(levelled).mean(axis=0) > 0.5, np.nansum(levelled, axis=0), np.nan)
    mean /= is_valid(levelled).sum(axis=0).clip(1)
    image = MeanImage(mean.reshape(space.grid.shape), space.grid, space.mask)
    changes = list(scanner_changes(image))
    directions = np.array([(each.logs - each.logs.mean())[EVERY_SEVENTH] for each in changes])
    contrasts = np.array([each.contrast for each in changes])

    is_new = people.index.isin(validation_people(people).index)
    cache = Path(os.environ.get("BIDSSSM_SCANNER_CACHE", folder))
    elsewhere = []
    for scanner in SCANNERS:
        paths = {person: reconstructed(scanner, person, cache) for person in people.index[is_new]}
        elsewhere += map(prepared, _aligned(model, paths))
    return Scans(
        rows=rows,
        labels=(people["diagnosis"] != CONTROL).to_numpy(dtype=int),
        scanner=ScannerFilter.of(directions.astype(float), contrasts),
        diseases=_planted(space),
        at_home=np.tile(rows[is_new], (len(SCANNERS), 1)),
        elsewhere=np.array(elsewhere),
    )


def _draws(scans: Scans, disease: str, count: int) -> Iterator[Draw]:
    rng = np.random.default_rng(2018)
    controls = np.flatnonzero(scans.labels == 0)
    patients = np.flatnonzero(scans.labels == 1)
    for _ in range(count):
        if disease == ALZHEIMERS:
            train = np.concatenate([rng.permutation(each)[:33] for each in (controls, patients)])
            new = np.setdiff1d(np.arange(len(scans.labels)), train)
            yield Draw(scans.rows[train], scans.labels[train], scans.rows[new], scans.labels[new])
            continue
        train, new = np.split(rng.permutation(controls), [34])
        labels = np.arange(34) % 2
        new_labels = np.repeat([0, 1], len(new))
        rows, new_rows = (
            scans.rows[at] + np.outer(ill * rng.uniform(0.6, 1.4, len(at)), scans.diseases[disease])
            for at, ill in ((train, labels), (np.tile(new, 2), new_labels))
        )
        yield Draw(rows, labels, new_rows, new_labels)


def _learner(rule: RuleName, task: Task) -> Procedure:
    return robust_ssm(Ssm(task.rows, rule), task.scanner, task.target.families)


def _derived(
    draw: Draw, scanner: ScannerFilter, rule: RuleName
) -> tuple[Task, Callable[[Floats], Floats]]:
    """Its task for validation, and what gives scans (n, p) their robust and published scores."""
    mean = draw.rows.mean(axis=0)
    centred = draw.rows - mean
    small = compact(centred)
    everyone = np.arange(len(centred))
    target = TwoGroups(
        rows=everyone,
        values=draw.labels,
        participants=everyone,
        families=everyone,
        fitted=np.ones(len(centred), dtype=bool),
    )
    projected = scanner.projected(partial(small.projected, wide=centred))
    task = Task(partial(_learner, rule), small.rows, target, scanner=projected)
    fit = task.procedure(everyone).fit(draw.labels, everyone)
    robust = scanner.filtered(small.expanded(fit.source, centred), fit.strength)
    published = small.expanded(Ssm(small.rows, rule).fit(draw.labels, everyone).weights, centred)

    def scores(rows: Floats) -> Floats:
        rows = rows - mean
        contrasts = scanner.contrasts(rows) if fit.strength else 1
        return np.array([rows @ robust / contrasts, rows @ published])

    return task, scores


def _auc_and_shift(scans: Scans, draw: Draw, rule: RuleName) -> Floats:
    """(2, 2) those of the robust score, and of the published one."""
    _, scores = _derived(draw, scans.scanner, rule)
    new = scores(draw.new_rows)
    sds = scores(scans.rows[scans.labels == 0]).std(axis=1, ddof=1)
    shifts = np.sqrt(((scores(scans.elsewhere) - scores(scans.at_home)) ** 2).mean(axis=1)) / sds
    return np.column_stack([auc(new, draw.new_labels == 1), shifts])


def _accuracy_rows(scans: Scans, disease: str) -> Iterator[Measurement]:
    default, published, shrinkage = np.mean(
        [
            [*_auc_and_shift(scans, draw, "variance"), _auc_and_shift(scans, draw, "shrinkage")[0]]
            for draw in _draws(scans, disease, DRAWS)
        ],
        axis=0,
    )
    allowed_loss = 0 if disease == ALZHEIMERS else 0.01
    rows = (
        ("Published", published, "", None),
        (
            "Default",
            default,
            "AUC at most 0.01 lower; for Alzheimer's, no lower",
            default[0] >= published[0] - allowed_loss,
        ),
        (
            "`shrinkage`",
            shrinkage,
            "AUC higher, shift lower",
            shrinkage[0] > published[0] and shrinkage[1] < published[1],
        ),
    )
    for name, (area, shift), target, met in rows:
        yield Measurement(f"{name}: AUC, shift", f"{area:.3f}, {shift:.2f}", target, met, disease)


def _rate_rows(scans: Scans, rule: RuleName) -> Iterator[Measurement]:
    above = []
    for draw in _draws(scans, ALZHEIMERS, RATE_DRAWS):
        task, scores = _derived(draw, scans.scanner, rule)
        held_out = validate(task, CvOptions(resamples=0)).held_out
        new = scores(draw.new_rows[draw.new_labels == 0])
        controls = np.vstack([held_out["score"], held_out["published"]])[:, draw.labels == 0]
        limits = controls.mean(axis=1) + normal_limit(33) * controls.std(axis=1, ddof=1)
        above.append((limits < new.T).mean(axis=0))
    robust, published = np.mean(above, axis=0)
    yield Measurement(
        f"New controls above the limit, `{rule}`",
        f"{robust:.1%} (published: {published:.1%})",
        "at most 8%",
        robust <= 0.08,
    )
    are_found = []
    rng = np.random.default_rng(0)
    labels = np.arange(34) % 2
    for _ in range(RATE_DRAWS):
        rows = rng.permutation(scans.rows[scans.labels == 0])[:34]
        task, _ = _derived(Draw(rows, labels, rows, labels), scans.scanner, rule)
        are_found.append(validate(task, CvOptions(permutations=199, resamples=0)).test.found)
    share = np.mean(are_found)
    yield Measurement(f"Null cohorts found, `{rule}`", f"{share:.1%}", "at most 8%", share <= 0.08)


def measure() -> list[list[Measurement]]:
    with tempfile.TemporaryDirectory() as folder:
        scans = _scans(Path(folder))
    diseases = (ALZHEIMERS, *scans.diseases)
    return [
        [row for disease in diseases for row in _accuracy_rows(scans, disease)],
        [row for rule in ("variance", "shrinkage") for row in _rate_rows(scans, rule)],
    ]

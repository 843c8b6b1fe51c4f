"""The template that scans are fitted to: the one to start from, and the cohort's own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bidsssm.core.cohort import SITE, Cohort, scan_names
from bidsssm.core.errors import ExitCode, refusal
from bidsssm.core.features import Misfit, Template, TemplateRecipe
from bidsssm.core.spaces import Grid
from bidsssm.estimators.resampling import crossed
from bidsssm.estimators.types import Ints
from bidsssm.images.alignment import with_template
from bidsssm.images.nifti import read_volume
from bidsssm.images.normalisation import GRID, SPACE, blurred, fdg_like
from bidsssm.images.preparation import ScanJob, ScanStore
from bidsssm.images.template import MOST_LEARNT_FROM, learn_template, template_from, working_copy
from bidsssm.inputs.features.feature_set import FeatureSet
from bidsssm.inputs.features.tracers import tracer_key
from bidsssm.model.privacy import FEWEST_PEOPLE


def starting_point(where: str, given: str | None, tracer: str | None) -> dict[str, Any]:
    """The space, grid and template of a recipe for native scans."""
    if given is None:
        if tracer and tracer_key(tracer) != "fdg":
            cause = f"the scans are in native space, and {tracer} does not look like FDG"
            remedy = "Give a normalised mean image of this tracer as `template`, or --template."
            raise refusal(where, cause, remedy, ExitCode.USAGE)
        template = template_from(*fdg_like(), GRID, in_mni=True)
        return {
            "space": SPACE,
            "grid": GRID,
            "template": template.changed(likeness=0.6, has_anatomy=True),
        }
    return _from_image(given)


def _from_image(given: str) -> dict[str, Any]:
    volume, image_grid = read_volume(Path(given))
    if not np.ptp(np.nan_to_num(volume).clip(0)) > 0:
        raise refusal(given, "is blank", "Give a normalised mean image of the tracer.")
    named = re.search(r"(?:^|_)(?:tpl|space)-([0-9a-zA-Z]+)", Path(given).name)
    space = named[1] if named else "custom"
    grid = _grid_around(image_grid)
    in_mni = TemplateRecipe(name="", entities={}, space=space, grid=grid).in_mni
    if in_mni:
        grid = GRID
    smooth = blurred(np.nan_to_num(volume), image_grid, 6)
    template = template_from(smooth, image_grid, grid, in_mni=in_mni)
    return {"space": space, "grid": grid, "template": template}


def _grid_around(image_grid: Grid) -> Grid:
    """An upright grid of 2 mm that spans an image's corners."""
    corner_voxels = np.array(list(np.ndindex(2, 2, 2))) * (np.array(image_grid.shape) - 1)
    corners = image_grid.millimetres(corner_voxels)
    affine = np.diag([2.0, 2, 2, 1])
    affine[:3, 3] = corners.min(axis=0).round()
    return Grid.of(tuple((np.ptp(corners, axis=0) // 2 + 1).astype(int).tolist()), affine)


@dataclass(frozen=True)
class TemplateSource:
    """The derivation scans that a template is learnt from, which are at most a hundred."""

    jobs: tuple[ScanJob, ...]
    names: tuple[str, ...]
    people: Ints
    sites: Ints
    grid: Grid
    in_mni: bool

    def learn(self, store: ScanStore) -> Template | None:
        """The store must have the jobs. Scans that failed are left for the analysis to list."""
        usable = []
        copies = []
        for at, job in enumerate(self.jobs):
            scan = store.scan(job)
            if not scan.notes.get("misfit", Misfit.NONE):
                usable.append(at)
                copies.append(working_copy(scan.values, scan.grid, self.grid))
        if len(set(self.people[usable])) < FEWEST_PEOPLE:
            return None
        _, working_grid = copies[0]
        return learn_template(
            [volume for volume, _ in copies],
            working_grid,
            self.grid,
            names=tuple(self.names[at] for at in usable),
            people=self.people[usable],
            sites=self.sites[usable],
            in_mni=self.in_mni,
        )


def template_source(features: FeatureSet, cohort: Cohort) -> TemplateSource | None:
    """None if the set needs no template, or too few people would be behind it."""
    recipe = features.recipe
    if not (isinstance(recipe, TemplateRecipe) and recipe.learns_template):
        return None
    rows = np.flatnonzero(cohort.deriving)
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, MOST_LEARNT_FROM).round().astype(int))]
    if len(set(cohort.participants[rows])) < FEWEST_PEOPLE:
        return None
    jobs = [features.images[row] for row in rows]
    return TemplateSource(
        jobs=tuple(job.first for job in jobs if job),
        names=tuple(scan_names(cohort.scans.iloc[rows])),
        people=crossed(cohort.participants[rows]),
        sites=crossed(cohort.facts[SITE].to_numpy(dtype=str)[rows]),
        grid=recipe.grid,
        in_mni=recipe.in_mni,
    )


def with_own_templates(
    sets: Sequence[FeatureSet], templates: Sequence[Template | None]
) -> list[FeatureSet]:
    """The sets as they are prepared for good, given what each one's source has learnt."""

    def settled(features: FeatureSet, learnt: Template | None) -> FeatureSet:
        recipe = features.recipe
        if not (isinstance(recipe, TemplateRecipe) and recipe.learns_template):
            return features
        if learnt is None or not learnt.has_anatomy:
            learnt = recipe.template
        recipe = recipe.changed(template=learnt, learns_template=False)
        images = [with_template(job, recipe) if job else None for job in features.images]
        return replace(features, recipe=recipe, images=images)

    return list(map(settled, sets, templates))

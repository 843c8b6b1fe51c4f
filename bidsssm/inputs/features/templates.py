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
    volume, own = read_volume(Path(given))
    if not np.ptp(np.nan_to_num(volume).clip(0)) > 0:
        raise refusal(given, "is blank", "Give a normalised mean image of the tracer.")
    named = re.search(r"(?:^|_)(?:tpl|space)-([0-9a-zA-Z]+)", Path(given).name)
    space = named[1] if named else "custom"
    corners = own.millimetres(np.array(list(np.ndindex(2, 2, 2))) * (np.array(own.shape) - 1))
    affine = np.diag([2.0, 2, 2, 1])
    affine[:3, 3] = corners.min(axis=0).round()
    grid = Grid.of(tuple((np.ptp(corners, axis=0) // 2 + 1).astype(int).tolist()), affine)
    in_mni = TemplateRecipe(name="", entities={}, space=space, grid=grid).in_mni
    grid = GRID if in_mni else grid
    template = template_from(blurred(np.nan_to_num(volume), own, 6), own, grid, in_mni=in_mni)
    return {"space": space, "grid": grid, "template": template}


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
        usable, copies = [], []
        for at, job in enumerate(self.jobs):
            scan = store.scan(job)
            if not scan.notes.get("misfit", Misfit.NONE):
                usable.append(at)
                copies.append(working_copy(scan.values, scan.grid, self.grid))
        if len(set(self.people[usable])) < FEWEST_PEOPLE:
            return None
        return learn_template(
            [volume for volume, _ in copies],
            copies[0][1],
            self.grid,
            names=tuple(self.names[at] for at in usable),
            people=self.people[usable],
            sites=self.sites[usable],
            in_mni=self.in_mni,
        )


def template_source(found: FeatureSet, cohort: Cohort) -> TemplateSource | None:
    """None if the set needs no template, or too few people would be behind it."""
    recipe, rows = found.recipe, np.flatnonzero(cohort.deriving)
    if not (isinstance(recipe, TemplateRecipe) and recipe.learns_template):
        return None
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, MOST_LEARNT_FROM).round().astype(int))]
    if len(set(cohort.participants[rows])) < FEWEST_PEOPLE:
        return None
    return TemplateSource(
        tuple(job.first for row in rows if (job := found.images[row])),
        tuple(scan_names(cohort.scans.iloc[rows])),
        crossed(cohort.participants[rows]),
        crossed(cohort.facts[SITE].to_numpy(dtype=str)[rows]),
        recipe.grid,
        recipe.in_mni,
    )


def with_own_templates(
    sets: Sequence[FeatureSet], templates: Sequence[Template | None]
) -> list[FeatureSet]:
    """The sets as they are prepared for good, given what each one's source has learnt."""

    def settled(found: FeatureSet, learnt: Template | None) -> FeatureSet:
        if not (isinstance(recipe := found.recipe, TemplateRecipe) and recipe.learns_template):
            return found
        if learnt is None or not learnt.has_anatomy:
            learnt = recipe.template
        recipe = recipe.changed(template=learnt, learns_template=False)
        return replace(
            found,
            recipe=recipe,
            images=[job and with_template(job, recipe) for job in found.images],
        )

    return list(map(settled, sets, templates))

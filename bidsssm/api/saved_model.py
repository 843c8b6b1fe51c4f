"""A model in the API: opening it, saving it, and scoring with it."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import pandas as pd
from pydantic import TypeAdapter

from bidsssm.api.given_scans import (
    GivenFacts,
    Scans,
    check_only_of_images,
    dataset_at,
    in_callers_order,
    scans_in,
    stated_of,
)
from bidsssm.api.reading import Reading, map_of
from bidsssm.core.environment import environment_kept
from bidsssm.core.errors import ExitCode, listing, refusal
from bidsssm.core.features import Entities, Recipe, TableRecipe, TemplateRecipe
from bidsssm.images.preparation import ScanStore
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.loose.import_settings import Stated
from bidsssm.inputs.readers.in_memory import are_measures, read_measures, read_scans
from bidsssm.inputs.readers.needs import Needs
from bidsssm.inputs.scan_table import Chosen
from bidsssm.model.file import find_models, model_bytes, read_model
from bidsssm.model.rewriting import privacy_warning, rewritten
from bidsssm.model.schema import FittedModel, Performance
from bidsssm.outputs.writer import model_sidecar, write_bytes
from bidsssm.pipeline.new_scans import NewScans, find_new_scans, with_window
from bidsssm.pipeline.person_outputs import only_result
from bidsssm.pipeline.score import ScoredScans, score
from bidsssm.pipeline.steps import InProcess
from bidsssm.report.pages import chapter_of, notebook_page
from bidsssm.report.person.result import PersonResult
from bidsssm.report.sections.performance_tables import model_part


@dataclass(frozen=True, repr=False)
class Model:
    """A derived model. Get one from `derive` or `load_model`."""

    _fitted: FittedModel

    @property
    def name(self) -> str:
        """The name of the analysis."""
        return self._fitted.name

    @property
    def performance(self) -> Performance:
        """Its `apparent`, `held_out` and `prospective` figures, each None where there is none."""
        return self._fitted.performance

    @property
    def found(self) -> bool | None:
        """Whether it passed its permutation test; None if it had no valid one."""
        return self._fitted.found

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the one-file model, from which no participant's data can be worked out.

        A model of an earlier release is rewritten first, as by `bidsssm-rewrite`, with a warning
        of anything that it loses.

        Args:
            path: The file, by custom named `*_model.zip`. One that exists is replaced.

        Raises:
            InputError: If the model cannot be made safe to send, or the file cannot be written.
        """
        model, losses = rewritten(self._fitted)
        content = model_bytes(model)
        try:
            write_bytes(content, Path(path))
        except OSError as error:
            cause = f"cannot be written ({error.strerror})"
            remedy = "Name a file, such as PDRP_model.zip, in a folder that you may write to."
            raise refusal(path, cause, remedy, ExitCode.CANNOT_WRITE) from None
        for loss in losses:
            warnings.warn(f"{path}: {loss}", stacklevel=2)

    def score(
        self,
        images: Scans,
        facts: "GivenFacts | None" = None,
        *,
        space: str | None = None,
        tracer: str | None = None,
        smoothed_fwhm: float | None = None,
        orientation: str | None = None,
        window: Sequence[float] | None = None,
        participants: Sequence[str] = (),
        select: dict[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Score scans, each on its own.

        Args:
            images: Image files, DICOM folders or nibabel images; the folder of a BIDS dataset; or a
                DataFrame with the model's measures as columns.
            facts: A table with any `participant_id`, `session_id` and covariates.
            space: The template that the images are in, or "native", unless their BIDS names say.
            tracer: The images' tracer, unless their names or sidecars say.
            smoothed_fwhm: The smoothing in mm that they have had, unless their sidecars say.
            orientation: "radiological" or "neurological", for files that do not record their sides.
            window: The minutes of a dynamic scan to average, if the model does not say.
            participants: Of a dataset, the only ones to be scored.
            select: Of a dataset, the entities of the files to be scored, as with `--select`.

        Returns:
            A row for each scan in their order, with the columns of a scores table.

        Raises:
            InputError: Where the command would stop, with the same message.
        """
        model = with_window(self._fitted, window, self.name)
        stated = stated_of(_kind_of(model), space, tracer, smoothed_fwhm, orientation)
        if are_measures(images):
            check_only_of_images(stated, window)
        scans, keys = _find(model, images, facts, stated, participants, select)
        return in_callers_order(_scored(scans, ScanStore()).scores, keys)

    @property
    def deviation_threshold(self) -> float | None:
        """The |t| that 5% of new controls exceed anywhere in a deviation map, if it gives those."""
        return self._fitted.norms.threshold if self._fitted.norms else None

    def deviation_map(
        self,
        image: Scans,
        facts: "GivenFacts | None" = None,
        *,
        space: str | None = None,
        tracer: str | None = None,
        smoothed_fwhm: float | None = None,
        orientation: str | None = None,
        window: Sequence[float] | None = None,
    ) -> nib.Nifti1Image | pd.DataFrame:
        """One person against the model's controls, adjusted for its covariates.

        Args:
            image: A file, a DICOM folder or a nibabel image, or one row of the model's measures.
            facts: One row, with any covariates.
            space: As for `score`.
            tracer: As for `score`.
            smoothed_fwhm: As for `score`.
            orientation: As for `score`.
            window: As for `score`.

        Returns:
            An image of t, which is 0 where nothing can be said. For a model of regions or
            measures, a row for each: its `change`, `t` and whether that is `beyond` the threshold.

        Raises:
            InputError: If the scan is declined, or there are no controls to compare it with.
        """
        stated = stated_of(_kind_of(self._fitted), space, tracer, smoothed_fwhm, orientation)
        _, result = self._result_of("deviation_map()", image, facts, stated, window)
        if result.comparison.deviation is None:
            cause = f"gives no deviation map: {result.comparison.why_not}"
            raise refusal(self.name, cause, "docs/methods.md says what a reading needs.")
        return map_of(result)

    def read(
        self,
        scan: Scans,
        facts: "GivenFacts | None" = None,
        *,
        space: str | None = None,
        tracer: str | None = None,
        smoothed_fwhm: float | None = None,
        orientation: str | None = None,
        window: Sequence[float] | None = None,
    ) -> Reading:
        """Read one person's scan against the model's controls, as `bidsssm-score` does.

        Args:
            scan: A file, a DICOM folder or a nibabel image, or one row of the model's measures.
            facts: One row, with any covariates.
            space: As for `score`.
            tracer: As for `score`.
            smoothed_fwhm: As for `score`.
            orientation: As for `score`.
            window: As for `score`.

        Returns:
            The person's findings, map, scores and page. A model that can give no reading gives
            the rest, and its `abnormal` is None.

        Raises:
            InputError: If the scan is declined.
        """
        stated = stated_of(_kind_of(self._fitted), space, tracer, smoothed_fwhm, orientation)
        return Reading(*self._result_of("read()", scan, facts, stated, window))

    def _result_of(
        self,
        caller: str,
        scan: Scans,
        facts: object,
        stated: Stated,
        window: Sequence[float] | None,
    ) -> tuple[str, PersonResult]:
        model = with_window(self._fitted, window, self.name)
        if are_measures(scan):
            check_only_of_images(stated, window)
        scans, _ = _find(model, scan, facts, stated)
        if (count := len(scans.keys) + len(scans.refused)) != 1:
            raise refusal(caller, f"was given {count} scans", "Give one.", ExitCode.USAGE)
        store = ScanStore()
        person, result = only_result(_scored(scans, store), store)
        why = result.row["reason"]
        if result.is_declined:
            remedy = "docs/alignment.md says what the checks ask of a scan."
            raise refusal(caller, f"the scan is declined, as {why}", remedy)
        if result.row["status"] == "flagged":
            warnings.warn(f"The scan is flagged: {why}.", stacklevel=3)
        return person, result

    def __repr__(self) -> str:
        groups = " / ".join(self._fitted.groups)
        return f"<bidsssm.Model {self.name}: {self._fitted.method}, {groups}>"

    def _repr_html_(self) -> str:
        chapter = chapter_of(self.name, model_part(self._fitted), model_sidecar(self._fitted))
        return notebook_page(chapter)


def load_model(path: str | os.PathLike[str]) -> Model:
    """Open a model of this or any earlier release. An earlier one warns of what it may reveal.

    Args:
        path: A `*_model.zip`, or an output folder that holds just one.

    Raises:
        InputError: If there is no such model, or it is damaged.
    """
    paths = find_models([Path(path)])
    if len(paths) > 1:
        raise refusal(
            path, f"holds several models: {listing(paths)}", "Name one file.", ExitCode.USAGE
        )
    model = read_model(paths[0])
    if warning := privacy_warning(model):
        warnings.warn(warning, stacklevel=2)
    return Model(model)


def _kind_of(model: FittedModel) -> dict[str, str]:
    recipe = model.recipes[0]
    return recipe.entities if isinstance(recipe, TemplateRecipe) else {"suffix": "pet"}


def _find(
    model: FittedModel,
    images: Scans,
    facts: object,
    stated: Stated,
    participants: Sequence[str] = (),
    select: dict[str, Any] | None = None,
) -> tuple[NewScans, list[Key] | None]:
    """Also gives the keys in the caller's order, if they have one."""
    if dataset := dataset_at(images, stated):
        labels = [participants] if isinstance(participants, str) else map(str, participants)
        table = scans_in(dataset, Needs.of_recipes(model.recipes), facts, Chosen.of_labels(labels))
        entities = TypeAdapter(Entities).validate_python(select or {})
        scans = find_new_scans(table, model, lambda recipe: entities)
        table.check_chosen(set(scans.people))
        return scans, None
    if participants or select:
        cause = "choose among the scans of a BIDS dataset, and none was given"
        raise refusal("`participants` and `select`", cause, "Leave them out.", ExitCode.USAGE)
    if are_measures(images):
        model = model.changed(recipes=tuple(map(_from_columns, model.recipes)))
        table, keys = read_measures(images, facts)
    elif isinstance(model.recipes[0], TemplateRecipe) and len(model.used_recipes) == 1:
        table, keys = read_scans(images, facts, stated, [model])
    else:
        cause = "is not a model of images in a template space"
        remedy = "Give a DataFrame of its measures, or a BIDS dataset."
        raise refusal(model.name, cause, remedy, ExitCode.USAGE)
    for warning in table.warnings:
        warnings.warn(warning, stacklevel=3)
    # The facts may list more people than have scans.
    return find_new_scans(table, model).of({person for person, _ in keys}), keys


def _from_columns(recipe: Recipe) -> TableRecipe:
    """However the measures were made, they now come as columns of those names."""
    if isinstance(recipe, TableRecipe):
        return recipe.changed(table_names=())
    return TableRecipe(name=recipe.name, columns=recipe.columns, normalise_by=recipe.normalise_by)


@environment_kept()
def _scored(scans: NewScans, store: ScanStore) -> ScoredScans:
    executor = InProcess(store=store)
    (batch,), _ = score([scans], executor)
    (scored,) = executor.results(batch.step).load("scored")
    return scored

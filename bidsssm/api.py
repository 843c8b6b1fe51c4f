"""The Python API: the command's steps and checks, on paths, nibabel images or DataFrames."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, cast

import nibabel as nib
import numpy as np
import pandas as pd

from bidsssm.analysis import deviations, flag_follow_ups, run_analysis, score_new
from bidsssm.core.environment import environment_kept
from bidsssm.core.errors import ExitCode, listing, refusal
from bidsssm.core.features import Recipe, TableRecipe, TemplateRecipe
from bidsssm.core.spaces import Canvas, MeasureSpace, VoxelSpace
from bidsssm.images.preparation import ScanStore
from bidsssm.inputs.cohorts import find_cohort
from bidsssm.inputs.features.feature_set import FeatureSet
from bidsssm.inputs.features.table_source import serial_note
from bidsssm.inputs.given import GivenInputs, keys_of
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.new_scans import NewScans, find_new_scans
from bidsssm.inputs.study_file import parse_study
from bidsssm.methods.settings import Context
from bidsssm.model.deviation import by_region
from bidsssm.model.file import find_models, model_bytes, read_model
from bidsssm.model.rewriting import privacy_warning, rewritten
from bidsssm.model.schema import FittedModel, Performance
from bidsssm.model.stages import LinearDecision
from bidsssm.outputs.writer import model_sidecar, write_bytes
from bidsssm.report.pages import chapter_of, notebook_page
from bidsssm.report.parts import ReportPart
from bidsssm.report.sections.deviation import why_no_deviation
from bidsssm.report.sections.performance import model_part

Scans: TypeAlias = "Sequence[str | os.PathLike[str] | nib.Nifti1Image] | pd.DataFrame"
_COLUMN_KEYS = ("group_column", "outcome", "time", "site_column", "family_column")
_FEATURE_KEYS = (
    "kind",
    "smooth_fwhm",
    "window",
    "realign",
    "template",
    "atlas",
    "names",
    "include",
    "normalise_by",
)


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
        facts: pd.DataFrame | None = None,
        *,
        space: str | None = None,
        tracer: str | None = None,
        smoothed_fwhm: float | None = None,
    ) -> pd.DataFrame:
        """Score scans, each on its own.

        Args:
            images: Paths or nibabel images, or a DataFrame with the model's measures as columns.
            facts: A row for each scan, with any `participant_id`, `session_id` and covariates.
            space: The template that the images are in, or "native", unless their BIDS names say.
            tracer: The images' tracer, unless their names or sidecars say.
            smoothed_fwhm: The smoothing in mm that they have had, unless their sidecars say.

        Returns:
            A row for each scan in their order, with the columns of a scores table.

        Raises:
            InputError: Where the command would stop, with the same message.
        """
        model, scans, keys = self._find(
            images, facts, space=space, tracer=tracer, smoothed_fwhm=smoothed_fwhm
        )
        scores, _ = score_new(model, scans, _filled_store(scans.sets))
        return _in_order(flag_follow_ups(model, scores), keys)

    @property
    def deviation_threshold(self) -> float | None:
        """The |t| that 5% of new controls exceed anywhere in a deviation map, if it gives those."""
        return self._fitted.norms.threshold if self._fitted.norms else None

    def deviation_map(
        self,
        image: "str | os.PathLike[str] | nib.Nifti1Image | pd.DataFrame",
        facts: pd.DataFrame | None = None,
        *,
        space: str | None = None,
        tracer: str | None = None,
        smoothed_fwhm: float | None = None,
    ) -> nib.Nifti1Image | pd.DataFrame:
        """One person against the model's controls, adjusted for its covariates.

        Args:
            image: A path or a nibabel image, or one row of the model's measures.
            facts: One row, with any covariates.
            space: As for `score`.
            tracer: As for `score`.
            smoothed_fwhm: As for `score`.

        Returns:
            An image of t, which is 0 where nothing can be said. For a model of regions or
            measures, a row for each: its `change`, `t` and whether that is `beyond` the threshold.

        Raises:
            InputError: If the scan is declined, or there are no controls to compare it with.
        """
        model, scans, keys = self._find(
            cast(Any, image), facts, space=space, tracer=tracer, smoothed_fwhm=smoothed_fwhm
        )
        if len(keys) != 1:
            raise refusal(
                "deviation_map()", f"was given {len(keys)} scans", "Give one.", ExitCode.USAGE
            )
        scores, data = score_new(model, scans, _filled_store(scans.sets))
        if data is None or (found := next(deviations(model, scans, scores, data))) is None:
            raise refusal(
                model.name,
                f"gives no deviation map: {why_no_deviation(model, scores.iloc[0])}",
                "docs/patient.md says what a map needs.",
            )
        if isinstance(data.space, VoxelSpace):
            return nib.Nifti1Image(
                cast(Canvas, data.canvas).paint(np.nan_to_num(found.t)), data.space.grid.matrix
            )
        return by_region(found, data).astype({"beyond": bool})

    def _find(
        self, images: Scans, facts: pd.DataFrame | None, **stated: Any
    ) -> tuple[FittedModel, NewScans, list[Key]]:
        model, images = self._fitted, _as_several(images)
        usual, assumed = dict[str, str](), dict[str, str]()
        if isinstance(images, pd.DataFrame):
            model = model.changed(recipes=tuple(map(_from_columns, model.recipes)))
        elif (
            isinstance(recipe := model.recipes[0], TemplateRecipe) and len(model.used_recipes) == 1
        ):
            # A file with no BIDS name is taken to be of the model's kind.
            usual = {name: value.partition("|")[0] for name, value in recipe.entities.items()}
            usual = {name: value for name, value in usual.items() if value not in ("", "*")}
            if recipe.tracer and not (stated["tracer"] or _have_names(images)):
                assumed = {"TracerName": recipe.tracer}
        else:
            remedy = "Give a DataFrame of its measures."
            raise refusal(
                model.name, "is not a model of images in a template space", remedy, ExitCode.USAGE
            )
        inputs, keys = _given(images, facts, usual, **stated)
        inputs.assumed = assumed
        return model, find_new_scans(model, inputs, lambda _: {}, ()), keys

    def __repr__(self) -> str:
        return (
            f"<bidsssm.Model {self.name}: {self._fitted.method}, {' / '.join(self._fitted.groups)}>"
        )

    def _repr_html_(self) -> str:
        return notebook_page(
            chapter_of(self.name, model_part(self._fitted), model_sidecar(self._fitted))
        )


@dataclass(frozen=True, repr=False)
class Derivation:
    """What `derive` gives. In a notebook it shows its report.

    Attributes:
        model: The model, to save or to score with.
        scores: A row for each scan in their order, with the columns of a scores table.
        weights: The weight of each region or measure, if the model is linear in those.
        pattern: The weights as an image, if the model is one pattern in a template space.
        warnings: What the report warns of.
    """

    model: Model
    scores: pd.DataFrame
    weights: "pd.Series[float] | None"
    pattern: nib.Nifti1Image | None
    warnings: list[str]
    _part: ReportPart

    @property
    def performance(self) -> Performance:
        """The `apparent`, `held_out` and `prospective` figures, each None where there is none."""
        return self.model.performance

    def __repr__(self) -> str:
        return "\n".join([*self._part.summary, *(f"Warning: {text}" for text in self.warnings)])

    def _repr_html_(self) -> str:
        return notebook_page(
            chapter_of(self.model.name, self._part, model_sidecar(self.model._fitted))
        )


@environment_kept()
def derive(
    images: Scans,
    facts: pd.DataFrame | None = None,
    *,
    method: str = "ssm",
    name: str = "pattern",
    space: str | None = None,
    tracer: str | None = None,
    smoothed_fwhm: float | None = None,
    suffix: str = "pet",
    seed: int = 0,
    **settings: Any,
) -> Derivation:
    """Derive and validate one model.

    Args:
        images: Paths or nibabel images, or a DataFrame with a column for each measure.
        facts: A row for each scan, with its group and any `participant_id`, `session_id` and
            covariates.
        method: As `method` in a study file.
        name: The model's name, of letters and digits.
        space: The template that the images are in, or "native", unless their BIDS names say.
        tracer: The images' tracer, unless their names or sidecars say.
        smoothed_fwhm: The smoothing in mm that they have had, unless their sidecars say.
        suffix: The BIDS suffix of this kind of image, such as `cbf` or `probseg`.
        seed: The seed of all folds and resamples.
        **settings: Keys of a study file's analysis, such as `group_column`, `case` and `control`,
            and of its features, such as `smooth_fwhm`, or `kind = "regions"` for regional means.

    Raises:
        InputError: Where the command would stop, with the same message.
    """
    inputs, keys = _given(
        images, facts, {"suffix": suffix}, space=space, tracer=tracer, smoothed_fwhm=smoothed_fwhm
    )
    settings = {
        key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in settings.items()
    }
    features = {key: settings.pop(key) for key in _FEATURE_KEYS if key in settings}
    serial: list[str] = []
    if isinstance(images, pd.DataFrame):
        roles = [settings.get(key) for key in _COLUMN_KEYS]
        roles += [*settings.get("derive_on", ()), features.get("normalise_by")]
        columns, serial = inputs.measure_columns(roles)
        features |= {"kind": "table", "columns": columns}
    else:
        kind = "regions" if "atlas" in features or method == "network" else "voxels"
        features = {
            "kind": kind,
            "select": {"suffix": inputs.files[0].entities["suffix"]},
        } | features
    content = {
        "seed": seed,
        "features": {"given": features},
        "analyses": {name: {"method": method, **settings}},
    }
    study = parse_study(content, "derive()", [Path()])
    found = find_cohort(name, study, inputs)
    if serial:
        notes = (*found.cohort.notes, serial_note(serial))
        found = replace(found, cohort=replace(found.cohort, notes=notes))
    store, sources = ScanStore(), found.template_sources
    store.fill(job for source in sources if source for job in source.jobs)
    found = found.with_templates([source.learn(store) if source else None for source in sources])
    store.fill(job for one in found.sets for job in one.jobs)
    result, part = run_analysis(
        found, study.analyses[name], context=Context(name, seed), store=store
    )
    model, canvas, weights, pattern = result.model, result.fit.data.canvas, None, None
    if isinstance(model.decision, LinearDecision):
        if isinstance(model.space, MeasureSpace):
            weights = pd.Series(model.decision.weights, model.space.labels, name="weight")
        if canvas is not None:
            pattern = nib.Nifti1Image(canvas.paint(model.decision.weights), canvas.grid.matrix)
    return Derivation(
        Model(model), _in_order(result.scores, keys), weights, pattern, part.warnings, part
    )


def load_model(path: str | os.PathLike[str]) -> Model:
    """Open a model of this or any earlier release. An earlier one warns of what it may reveal.

    Args:
        path: A `*_model.zip`, or an output folder that holds just one.

    Raises:
        InputError: If there is no such model, or it is damaged.
    """
    found = find_models([Path(path)])
    if len(found) > 1:
        raise refusal(
            path, f"holds several models: {listing(found)}", "Name one file.", ExitCode.USAGE
        )
    model = read_model(found[0])
    if warning := privacy_warning(model):
        warnings.warn(warning, stacklevel=2)
    return Model(model)


def _as_several(images: Any) -> Scans:
    return (
        [cast(Any, images)]
        if isinstance(images, str | os.PathLike | nib.spatialimages.SpatialImage)
        else images
    )


def _have_names(images: Scans) -> bool:
    return all(
        isinstance(one, str | os.PathLike) and Path(one).name.startswith("sub-") for one in images
    )


def _given(
    images: Scans,
    facts: pd.DataFrame | None,
    entities: dict[str, str],
    *,
    space: str | None,
    tracer: str | None,
    smoothed_fwhm: float | None,
) -> tuple[GivenInputs, list[Key]]:
    images = _as_several(images)
    is_table = isinstance(images, pd.DataFrame)
    if not (is_table or space or _have_names(images)):
        raise refusal(
            "`space`",
            "is needed for images",
            'Name their template, as in space="IXI549Space", or say space="native".',
            ExitCode.USAGE,
        )
    keys = keys_of(facts, images if isinstance(images, pd.DataFrame) else list(images))
    entities = entities | {"space": space or "*"}
    stated = {"TracerName": tracer, "SmoothingFWHM": smoothed_fwhm}
    stated = {key: value for key, value in stated.items() if value is not None}
    return GivenInputs.of(images, facts, keys=keys, entities=entities, stated=stated), keys


def _from_columns(recipe: Recipe) -> TableRecipe:
    """However the measures were made, they now come as columns of those names."""
    if isinstance(recipe, TableRecipe):
        return recipe.changed(table_names=())
    return TableRecipe(name=recipe.name, columns=recipe.columns, normalise_by=recipe.normalise_by)


def _filled_store(sets: Sequence[FeatureSet]) -> ScanStore:
    store = ScanStore()
    store.fill(job for found in sets for job in found.jobs)
    return store


def _in_order(scores: pd.DataFrame, keys: list[Key]) -> pd.DataFrame:
    wanted = pd.DataFrame(keys, columns=["participant_id", "session_id"])
    return wanted.merge(scores, how="left")

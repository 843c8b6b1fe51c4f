"""`derive`, and what it gives."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nibabel as nib
import pandas as pd

from bidsssm.api.given_scans import (
    GivenFacts,
    Scans,
    check_only_of_images,
    dataset_at,
    in_callers_order,
    is_a_dataset,
    scans_in,
    stated_of,
)
from bidsssm.api.keywords import study_of_keywords
from bidsssm.api.saved_model import Model
from bidsssm.core.environment import environment_kept
from bidsssm.core.spaces import MeasureSpace
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.readers.dataset import Dataset
from bidsssm.inputs.readers.in_memory import are_measures, read_measures, read_scans
from bidsssm.inputs.scan_table import Chosen
from bidsssm.methods.registry import METHOD_FOR_A_NUMBER, METHOD_FOR_GROUPS
from bidsssm.model.schema import Performance
from bidsssm.model.stages import LinearDecision
from bidsssm.outputs.job_folder import open_job
from bidsssm.outputs.publishing import GROUP
from bidsssm.pipeline import derive as pipeline
from bidsssm.pipeline.cohorts import find_cohorts
from bidsssm.pipeline.group_outputs import output_steps, publish_derivation, sidecar_of
from bidsssm.pipeline.locked_models import needs_of
from bidsssm.pipeline.normalised_scans import native_jobs
from bidsssm.pipeline.one_analysis import FinishedAnalysis
from bidsssm.pipeline.run_record import RunRecord
from bidsssm.pipeline.steps import InProcess
from bidsssm.pipeline.study_file import Study
from bidsssm.report.pages import chapter_of, notebook_page
from bidsssm.report.parts import ResultTable, stored_parts
from bidsssm.report.sections.roster import roster_lines

if TYPE_CHECKING:
    from bidsssm.report.figures import Figures


@dataclass(frozen=True)
class _Run:
    """What it takes to write the output folder later."""

    study: Study
    derived: pipeline.Derived
    executor: InProcess
    dataset: Dataset | None
    title: str

    @property
    def analysis(self) -> FinishedAnalysis:
        return self.executor.results(self.derived.step).load("analysis")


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
    _run: _Run

    @property
    def performance(self) -> Performance:
        """The `apparent`, `held_out` and `prospective` figures, each None where there is none."""
        return self.model.performance

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The report's tables, by the `stat-` label of their files.

        A table of one group alone has that group after its label, as in `adjacency PD`.
        """
        parts = stored_parts(self._run.analysis.report.sections)
        return {
            f"{table.key} {table.group or ''}".strip(): table.frame.copy()
            for table in parts
            if isinstance(table, ResultTable)
        }

    @property
    def figures(self) -> "Figures":
        """The report's Matplotlib figures by name. Each is drawn when it is asked for."""
        from bidsssm.report.figures import Figures  # matplotlib is slow to import

        return Figures(self._run.analysis.report, self._run.study.general.figures)

    @environment_kept()
    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the output folder of the group level, with the model, scores, figures and report.

        Args:
            folder: A new folder, or that of an earlier derivation, whose results are set aside.

        Raises:
            InputError: Where the command would stop, with the same message.
        """
        run = self._run
        record = RunRecord("bidsssm.derive", Path(folder).resolve(), run.dataset)
        record.check_destinations()
        inputs = run.derived.inputs
        steps = output_steps(run.study, [run.derived])
        with (
            open_job(GROUP, record.output_dir) as job,
            tempfile.TemporaryDirectory(dir=job.scratch) as drafts,
        ):
            executor = replace(run.executor, folder=Path(drafts), done=dict(run.executor.done))
            executor.run(steps)
            published = publish_derivation(
                job,
                executor,
                steps,
                title=run.title,
                study=run.study,
                study_file=None,
                record=record,
                log=roster_lines(inputs.name, inputs.cohort),
            )
        published.unsafe.raise_any()

    def __repr__(self) -> str:
        summary = self._run.analysis.report.summary
        return "\n".join([*summary, *(f"Warning: {text}" for text in self.warnings)])

    def _repr_html_(self) -> str:
        analysis = self._run.analysis
        chapter = chapter_of(self.model.name, analysis.report, sidecar_of(analysis, analysis.model))
        return notebook_page(chapter)


@environment_kept()
def derive(
    images: Scans,
    facts: "GivenFacts | None" = None,
    *,
    method: str | None = None,
    name: str = "pattern",
    space: str | None = None,
    tracer: str | None = None,
    smoothed_fwhm: float | None = None,
    orientation: str | None = None,
    suffix: str = "pet",
    seed: int = 0,
    features: Mapping[str, Mapping[str, Any]] | None = None,
    **settings: Any,
) -> Derivation:
    """Derive and validate one model.

    Args:
        images: Image files, DICOM folders or nibabel images; the folder of a BIDS dataset; or a
            DataFrame with a column for each measure.
        facts: A table with each scan's group, and any `participant_id`, `session_id` and
            covariates.
        method: As `method` in a study file. By default it is `ssm`, or `outcome` with an `outcome`.
        name: The model's name, of letters and digits.
        space: The template that the images are in, or "native", unless their BIDS names say.
        tracer: The images' tracer, unless their names or sidecars say.
        smoothed_fwhm: The smoothing in mm that they have had, unless their sidecars say.
        orientation: "radiological" or "neurological", for files that do not record their sides.
        suffix: The BIDS suffix of this kind of image, such as `cbf` or `probseg`.
        seed: The seed of all folds and resamples.
        features: Several sets of features by name, each with its keys of a study file.
        **settings: Keys of a study file's analysis, such as `group_column`, `case` and `control`;
            of its features, such as `smooth_fwhm`, `columns`, or `kind = "regions"` for regional
            means; and of its top level, such as `session_order`.

    Raises:
        InputError: Where the command would stop, with the same message.
    """
    default_method = METHOD_FOR_A_NUMBER if "outcome" in settings else METHOD_FOR_GROUPS
    settings |= {"method": method or default_method, "seed": seed}
    if orientation and "weights" in settings:  # then it is of that pattern's files too
        settings["orientation"] = orientation
        orientation = None if is_a_dataset(images) else orientation
    stated = stated_of({"suffix": suffix}, space, tracer, smoothed_fwhm, orientation)
    keys: list[Key] | None = None
    if dataset := dataset_at(images, stated):
        study = study_of_keywords(name, settings, features, suffix=suffix, dataset=dataset.folder)
        general = study.general
        dataset = replace(dataset, tables=tuple(map(Path, general.tables)))
        chosen = Chosen.of_labels(general.participants, general.sessions)
        needs = needs_of(study)
        table = scans_in(dataset, needs, facts, chosen, general.session_order)
    else:
        if are_measures(images):
            check_only_of_images(stated)
            table, keys = read_measures(images, facts)
            study = study_of_keywords(name, settings, features, suffix=None)
        else:
            table, keys = read_scans(images, facts, stated)
            study = study_of_keywords(name, settings, features, table.files[0].entities["suffix"])
        table = replace(table, session_order=study.general.session_order)

    executor = InProcess()
    (derived,), _ = pipeline.derive(find_cohorts(table, study), study.general.seed, executor)
    # Of the scans, the output folder has only those that were normalised here.
    executor.store.keep_only(native_jobs(derived.inputs.sets))
    run = _Run(study, derived, executor, dataset, table.name)
    analysis = run.analysis
    return Derivation(
        model=Model(analysis.model),
        scores=in_callers_order(analysis.scores, keys),
        weights=_weights(analysis),
        pattern=_pattern(analysis),
        warnings=analysis.report.warnings,
        _run=run,
    )


def _weights(analysis: FinishedAnalysis) -> "pd.Series[float] | None":
    model = analysis.model
    if isinstance(model.decision, LinearDecision) and isinstance(model.space, MeasureSpace):
        return pd.Series(model.decision.weights, model.space.labels, name="weight")
    return None


def _pattern(analysis: FinishedAnalysis) -> nib.Nifti1Image | None:
    decision = analysis.model.decision
    canvas = analysis.canvas
    if isinstance(decision, LinearDecision) and canvas is not None:
        return nib.Nifti1Image(canvas.paint(decision.weights), canvas.grid.matrix)
    return None

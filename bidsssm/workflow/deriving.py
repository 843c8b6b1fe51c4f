"""The steps of one analysis: its template, the blocks of its resampling, and its result."""

import pickle
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import cloudpickle
import numpy as np
import pandas as pd

from bidsssm.analysis import run_analysis
from bidsssm.core.features import TemplateRecipe, VoxelRecipe
from bidsssm.estimators.types import CannotFitError, NotConvergedError
from bidsssm.images.preparation import ScanStore
from bidsssm.inputs.cohorts import AnalysisInputs
from bidsssm.inputs.features.feature_set import FeatureSet, uris_by_scan
from bidsssm.inputs.features.templates import TemplateSource
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.study_file import Study
from bidsssm.methods.settings import AnalysisSettings, Context, Nested
from bidsssm.outputs.naming import Names
from bidsssm.outputs.writer import model_sidecar, write_result, write_scan
from bidsssm.report.parts import write_sections
from bidsssm.validation.work import Loop
from bidsssm.workflow.engine import Plugin, analysis_gb
from bidsssm.workflow.job import FILES
from bidsssm.workflow.steps import Step, Workspace, load, span

_BLOCKS_ON_A_CLUSTER = 4
_MOST_THREADS = 4


def threads_for(steps: int, plugin: Plugin) -> int:
    """Each of so many steps that run side by side. A cluster's job has one core."""
    return min(max(1, plugin.processes // steps), _MOST_THREADS) if plugin.is_local else 1


def template_step(source: TemplateSource, threads: int = 1) -> Step:
    label = f"Learn the mean image of {span(job.participant for job in source.jobs)}"
    described = replace(source, jobs=())  # the scans are in the step's name by their digests
    return Step(label, _learn, (described,), scans=source.jobs, memory_gb=0.3, threads=threads)


def _learn(workspace: Workspace, source: TemplateSource) -> None:
    workspace.save("template", replace(source, jobs=workspace.scans).learn(workspace.store))


def _is_heavy(settings: AnalysisSettings, found: AnalysisInputs) -> bool:
    """Whether resampling outweighs preparing the data, which a split analysis does twice."""
    if isinstance(settings, Nested) or settings.method == "network":
        return True
    cohort = found.cohort
    is_adjusted = bool(cohort.covariates or cohort.sites.names)  # then permutations share nothing
    return is_adjusted and settings.method != "calibrate"


def analysis_steps(study: Study, found: dict[str, AnalysisInputs], plugin: Plugin) -> list[Step]:
    """One for each analysis. A heavy one is split if there are more workers than such analyses."""
    heavy = [name for name in found if _is_heavy(study.analyses[name], found[name])]
    blocks = plugin.processes if len(heavy) < plugin.processes else 1
    threads = threads_for(len(found), plugin)
    if not plugin.is_local:
        blocks = max(plugin.processes, _BLOCKS_ON_A_CLUSTER)
    steps = []
    for name, own in found.items():
        context = Context(name, study.general.seed, compared=len(study.analyses) > 1)
        step = Step(
            f"Derive and validate {name}",
            _analyse,
            (own, study.analyses[name], context),
            scans=tuple(job for one in own.sets for job in one.jobs),
            memory_gb=analysis_gb(own.cohort.recipes, len(own.cohort.scans)),
            threads=threads if any(isinstance(r, VoxelRecipe) for r in own.cohort.recipes) else 1,
        )
        if name in heavy and blocks > 1:
            plan = replace(step, label=f"Plan the resampling of {name}", function=_plan)
            step = replace(
                step,
                blocks=tuple(
                    Step(
                        f"Resample {name}, block {number + 1} of {blocks}",
                        _resample,
                        (number, blocks),
                        (plan,),
                        memory_gb=step.memory_gb / 2,
                    )
                    for number in range(blocks)
                ),
            )
        steps.append(step)
    return steps


class _Planned(Exception):
    """Ends a first pass, once the analysis has said what its loops are."""


def _plan(
    workspace: Workspace, found: AnalysisInputs, settings: AnalysisSettings, context: Context
) -> None:
    def keep(loops: Sequence[Loop[Any]]) -> None:
        (workspace.folder / "loops.pickle").write_bytes(
            cloudpickle.dumps(loops, pickle.HIGHEST_PROTOCOL)
        )
        raise _Planned

    with suppress(_Planned):
        run_analysis(found, settings, context=replace(context, spread=keep), store=workspace.store)


def _resample(workspace: Workspace, number: int, blocks: int) -> None:
    shares = []
    for loop in load(workspace.upstream[0], "loops"):
        try:
            shares.append(loop.share(number, blocks))
        except (CannotFitError, NotConvergedError):
            shares.append(None)  # the analysis meets it again, and says what it means
    workspace.save("shares", shares)


def _analyse(
    workspace: Workspace, found: AnalysisInputs, settings: AnalysisSettings, context: Context
) -> None:
    def gather(loops: Sequence[Loop[Any]]) -> None:
        by_block = [load(folder, "shares") for folder in workspace.upstream]
        for loop, shares in zip(loops, zip(*by_block, strict=True), strict=False):
            if None not in shares:
                loop.done = {at: result for share in shares for at, result in share.items()}

    result, part = run_analysis(
        found, settings, context=replace(context, spread=gather), store=workspace.store
    )
    root, canvas = workspace.folder / FILES, result.fit.data.canvas
    model = write_result(
        root,
        result.model,
        scores=result.scores,
        facts=result.cohort.facts,
        canvas=canvas,
        sources=uris_by_scan(found.sets),
    )
    write_sections(root, Names.of(model.name, model.recipes, model.groups), part.sections, canvas)
    keys = list(zip(result.scores["participant_id"], result.scores["session_id"], strict=True))
    for one in found.sets:
        write_normalised(root, one, keys, result.scores, workspace.store)
    workspace.save("part", (context.name, part, model_sidecar(model)))
    if context.compared:
        from bidsssm.methods.comparison import Comparable

        workspace.save("comparable", Comparable.of(result))


def write_normalised(
    root: Path, found: FeatureSet, keys: Sequence[Key], scores: pd.DataFrame, store: ScanStore
) -> None:
    """The scans that were normalised here, unless they were declined."""
    for row in np.flatnonzero(found.are_native).tolist():
        if (
            scores["status"].iloc[row] != "declined"
            and (volume := found.volume(row, store)) is not None
        ):
            write_scan(root, cast(TemplateRecipe, found.recipe), keys[row], volume, found.uris[row])

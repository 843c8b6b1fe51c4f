"""The group level: check everything, derive each analysis, and publish."""

import math

import numpy as np
import tomli_w

from bidsssm.core.cohort import Cohort, scan_names
from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.inputs.cohorts import find_cohort
from bidsssm.inputs.feature_set import FeatureSet
from bidsssm.inputs.study_file import COMPARISON, Study
from bidsssm.outputs.dataset import write_descriptions
from bidsssm.outputs.publishing import publish_group
from bidsssm.outputs.writer import write_bytes
from bidsssm.report.pages import group_page
from bidsssm.workflow.engine import Progress, choose_plugin, folder_of, run_steps
from bidsssm.workflow.job import check_destinations, open_job, provenance, stage_dataset
from bidsssm.workflow.reading import reading_steps
from bidsssm.workflow.request import Request
from bidsssm.workflow.steps import Step, in_order
from bidsssm.workflow.study import check_selected, inputs_of, study_of
from bidsssm.workflow.tasks import analyse, compare_analyses, draw, load

_BASE_GB = 0.5
_SHARE_IN_MASK = 0.3


def run_group(request: Request, progress: Progress) -> None:
    study = study_of(request)
    if not study.analyses:
        remedy = "Give --group-column, --case and --control, or a --study with an [analyses.NAME]."
        raise refusal("The group level", "has no analysis to run", remedy, ExitCode.USAGE)
    inputs = inputs_of(request, study)
    plugin = choose_plugin(request.plugin_file, request.nprocs, request.memory_gb)
    progress.say("Finding and checking the inputs")
    problems, cohorts = Problems(), {}
    with problems.collect():
        check_destinations(request, inputs)
    for name in study.analyses:
        with problems.collect():
            cohorts[name] = find_cohort(name, study, inputs)
    problems.raise_any()
    named = (
        who for cohort, _ in cohorts.values() for who in (*cohort.participants, *cohort.left_out)
    )
    check_selected(inputs, {who.split()[0] for who in named})

    results = [_analysis_step(name, study, *cohorts[name]) for name in cohorts]
    if len(results) > 1:
        results.append(
            Step(
                "compare",
                "Compare the analyses",
                compare_analyses,
                (study.general.seed,),
                (tuple(results),),
            )
        )
    titles = [*cohorts, f"the {COMPARISON}"]
    drawings = [
        Step(f"draw_{step.name}", f"Draw {title}", draw, needs=((step,),))
        for step, title in zip(results, titles, strict=False)
    ]
    rosters = [
        line
        for name, (cohort, _) in cohorts.items()
        for line in _roster(name, cohort, whole=request.dry_run)
    ]
    for line in rosters:
        progress.say(line)
    if request.dry_run:
        progress.say("\n  ".join(["Steps:", *(step.label for step in in_order(drawings))]))
        return

    with open_job(request) as job:
        run_steps(drawings, job.work, plugin, progress)
        chapters = [load(folder_of(step, job.work), "chapter") for step in drawings]
        for step in results:
            job.stage(folder_of(step, job.work))
        saved = tomli_w.dumps(study.filled_in())
        write_bytes(saved.encode(), job.staged / "code" / "study.toml")
        write_bytes(
            group_page(inputs.name, chapters, provenance(request), saved).encode(),
            job.staged / "group.html",
        )
        write_descriptions(job.staged, {chapter.name: chapter.description for chapter in chapters})
        findings = [line for chapter in chapters for line in chapter.lines()]
        stage_dataset(job, request, inputs, rosters + findings)
        checksums = {
            chapter.name: chapter.model["Checksum"] for chapter in chapters if chapter.model
        }
        archive = publish_group(job.staged, request.output_dir, checksums)
    progress.say("\n".join(["", *findings]))
    if archive:
        progress.say(f"Earlier results that this run does not renew are now in {archive}")
    progress.say(f"Report: {request.output_dir / 'group.html'}")


def _analysis_step(name: str, study: Study, cohort: Cohort, sets: list[FeatureSet]) -> Step:
    recipe = sets[0].recipe
    voxels = math.prod(recipe.grid.shape) if recipe.grid and recipe.source == "voxels" else 0
    # The masked scans and their residuals, both in single precision.
    memory_gb = _BASE_GB + 8 * len(cohort.scans) * _SHARE_IN_MASK * voxels / 2**30
    return Step(
        f"analyse_{name.replace('+', '_')}",
        f"Derive and validate {name}",
        analyse,
        (name, study.analyses[name], cohort, sets, study.general.seed, len(study.analyses) > 1),
        tuple(map(reading_steps, sets)),
        memory_gb=memory_gb,
    )


def _roster(name: str, cohort: Cohort, *, whole: bool) -> list[str]:
    sizes = np.bincount(cohort.labels[cohort.deriving], minlength=len(cohort.groups))
    groups = ", ".join(f"{size} {group}" for size, group in zip(sizes, cohort.groups, strict=True))
    lines = [f"{name}: derived from {groups}; {(~cohort.deriving).sum()} more scans to score"]
    if whole:
        for (role, group), scans in cohort.scans.groupby(["role", cohort.group_names]):
            lines.append(f"  {role}, {group}: {', '.join(scan_names(scans))}")
        lines += [f"  Note: {note}" for note in cohort.notes]
    by_reason: dict[str, list[str]] = {}
    for who, why in cohort.left_out.items():
        by_reason.setdefault(why, []).append(who)
    return lines + [
        f"  Left out ({why}): {listing(who, len(who) if whole else 12)}"
        for why, who in by_reason.items()
    ]

"""The group level: check everything, derive each analysis, and publish."""

from functools import partial

from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.model.file import PRIVATE
from bidsssm.outputs.job_folder import open_job
from bidsssm.outputs.publishing import GROUP, displaced_analyses
from bidsssm.pipeline.analysis_inputs import AnalysisInputs
from bidsssm.pipeline.cohorts import find_cohorts
from bidsssm.pipeline.derive import analysis_steps, derive, template_steps
from bidsssm.pipeline.group_outputs import output_steps, publish_derivation
from bidsssm.pipeline.locked_models import needs_of
from bidsssm.pipeline.one_analysis import check_tables
from bidsssm.pipeline.run_record import RunRecord
from bidsssm.pipeline.steps import Capacity, Step
from bidsssm.pipeline.study_file import Study
from bidsssm.report.log_lines import LogLine, as_text
from bidsssm.report.sections.roster import roster_lines
from bidsssm.workflow.executor import NipypeExecutor, describe_steps
from bidsssm.workflow.plugin_choice import choose_plugin, fitted
from bidsssm.workflow.progress import Progress
from bidsssm.workflow.request import Request
from bidsssm.workflow.requested_inputs import dataset_of, scans_of, study_of


def run_group(request: Request, progress: Progress) -> list[LogLine]:
    study = study_of(request)
    if not study.analyses:
        remedy = "Give --group-column, --case and --control, or a --study with an [analyses.NAME]."
        raise refusal("The group level", "has no analysis to run", remedy, ExitCode.USAGE)
    dataset = dataset_of(request, study)
    record = RunRecord(request.command, request.output_dir, dataset)
    plugin = choose_plugin(request.resources)

    progress.say("Finding and checking the inputs")
    problems = Problems()
    with problems.collect():
        record.check_destinations(request.resources.work_dir)
    with problems.collect():
        table = scans_of(request, study, dataset, needs_of(study))
        analyses = find_cohorts(table, study)
    problems.raise_any()
    if request.dry_run:
        _check_tables(analyses, progress)
    rosters = _rosters(request, study, analyses)
    progress.say(as_text(rosters))
    foreseen = _foreseen_steps(study, analyses, plugin.capacity)
    if request.dry_run:
        describe_steps(foreseen, plugin, progress)
        return rosters
    fitted(plugin, foreseen)  # a lack of memory is said at once

    with open_job(GROUP, request.output_dir, request.resources.work_dir) as job:
        executor = NipypeExecutor(job, plugin, progress)
        _, steps = derive(analyses, study.general.seed, executor, partial(output_steps, study))
        published = publish_derivation(
            job,
            executor,
            steps,
            title=table.name,
            study=study,
            study_file=request.study.file,
            record=record,
            log=rosters,
        )
    progress.say("\n".join(["", as_text(published.findings), *published.notes]))
    progress.say(f"Report: {request.output_dir / 'group.html'}")
    published.unsafe.raise_any()
    return rosters + published.findings


def _check_tables(analyses: list[AnalysisInputs], progress: Progress) -> None:
    """Where no image has to be read, a dry run can check the values too."""
    problems = Problems()
    for inputs in analyses:
        if not any(features.images for features in inputs.sets):
            with problems.collect():
                for warning in check_tables(inputs):
                    progress.say(f"{inputs.name}: Warning: {warning}")
    problems.raise_any()


def _rosters(request: Request, study: Study, analyses: list[AnalysisInputs]) -> list[LogLine]:
    lines = []
    for inputs in analyses:
        lines += roster_lines(inputs.name, inputs.cohort, whole=request.dry_run)
    notes = list(study.upgrade_notes)
    if displaced := displaced_analyses(request.output_dir, study.analyses):
        notes.append(
            f"this run replaces the last one in OUTPUT_DIR, so {listing(displaced)} will go into "
            f"{PRIVATE}/superseded_*.zip. To keep both, use another folder or one study."
        )
    return lines + [LogLine(f"Note: {note}") for note in notes]


def _foreseen_steps(study: Study, analyses: list[AnalysisInputs], capacity: Capacity) -> list[Step]:
    """As they are before the mean images are known."""
    learning = [
        step
        for inputs in analyses
        for step in template_steps(inputs, len(analyses), capacity)
        if step
    ]
    derived = analysis_steps(analyses, study.general.seed, capacity)
    return [*learning, *(analysis.step for analysis in derived), *output_steps(study, derived)]

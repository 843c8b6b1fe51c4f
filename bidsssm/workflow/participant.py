"""The participant level with a model: score a dataset's people and write their reports."""

from bidsssm.core.features import FileRecipe
from bidsssm.inputs.readers.needs import Needs
from bidsssm.pipeline.run_record import RunRecord
from bidsssm.report.log_lines import LogLine
from bidsssm.workflow.earlier_results import check_models
from bidsssm.workflow.model_choice import read_models, scans_by_model
from bidsssm.workflow.plugin_choice import choose_plugin
from bidsssm.workflow.progress import Progress
from bidsssm.workflow.request import Request
from bidsssm.workflow.requested_inputs import (
    dataset_of,
    file_filter,
    job_name_of,
    scans_of,
    study_of,
)
from bidsssm.workflow.scoring_run import ScoringRun, outcome_lines


def run_participant(request: Request, progress: Progress) -> list[LogLine]:
    study = study_of(request) if request.study.file else None
    dataset = dataset_of(request, study)
    record = RunRecord(request.command, request.output_dir, dataset)
    plugin = choose_plugin(request.resources)

    progress.say("Finding and checking the inputs")
    record.check_destinations(request.resources.work_dir)
    models = read_models(request.models, request.study)
    check_models(request.output_dir, models, {})
    needs = Needs.of_recipes(recipe for model in models for recipe in model.recipes)

    def choice(recipe: FileRecipe) -> dict[str, str]:
        return file_filter(request.data, recipe.name, recipe.entities.get("suffix", ""))

    by_model, warnings = scans_by_model(
        scans_of(request, study, dataset, needs),
        models,
        are_from_a_folder=len(request.models) < len(models),
        choice=choice,
        exclude=study.general.exclude if study else request.people.exclude,
    )
    scoring = ScoringRun(by_model, warnings, record, plugin, progress)
    if request.dry_run:
        scoring.describe()
        return []
    outcomes = scoring.run(job_name_of(request), request.resources.work_dir)
    return outcome_lines(outcomes) + warnings

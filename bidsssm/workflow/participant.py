"""The participant level with a model: score new people and write their reports."""

import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from bidsssm.core.errors import ExitCode, InputError, Problems, listing, refusal
from bidsssm.core.features import FileRecipe
from bidsssm.inputs.features.sources import with_tables_of
from bidsssm.inputs.new_scans import find_new_scans
from bidsssm.inputs.tables.layout import header_key
from bidsssm.model.file import find_models, read_model
from bidsssm.model.rewriting import privacy_warning
from bidsssm.model.schema import FittedModel
from bidsssm.outputs.publishing import GROUP, check_finished, publish_people, read_ledger
from bidsssm.outputs.writer import write_bytes
from bidsssm.report.pages import participant_page
from bidsssm.workflow.earlier_results import check_models, check_people, moved_scans
from bidsssm.workflow.engine import (
    DRAWING_GB,
    Progress,
    choose_plugin,
    describe_steps,
    run_steps,
    scoring_gb,
)
from bidsssm.workflow.job import (
    Job,
    check_destinations,
    check_selected,
    file_filter,
    inputs_of,
    open_job,
    provenance,
    stage_dataset,
    study_of,
)
from bidsssm.workflow.request import Request
from bidsssm.workflow.scoring import Scoring, existing_scores, score_people
from bidsssm.workflow.steps import Step, folder_of, load, span

_ABSENT = (ExitCode.NOTHING_SELECTED, ExitCode.MISSING_INPUT)
_PEOPLE_PER_STEP = 6


def run_participant(
    request: Request, progress: Progress, before_publishing: Callable[[Path], None] | None = None
) -> list[str]:
    """Gives the status of each scan under each model.

    `before_publishing` gets the staged folder, while no other job can change the output folder.
    """
    study = study_of(request) if request.study else None
    inputs = inputs_of(request, study)
    plugin = choose_plugin(request)
    progress.say("Finding and checking the inputs")
    check_destinations(request, inputs)
    models = _read_models(request)
    check_models(request.output_dir, models, {})
    inputs = with_tables_of([r for model in models.values() for r in model.recipes], inputs)

    def select(recipe: FileRecipe) -> dict[str, str]:
        return file_filter(request, recipe.name, recipe.entities.get("suffix", ""))

    problems, absent, found = Problems(), Problems(), {}
    notes = [f"Warning: {text}" for text in map(privacy_warning, models.values()) if text]
    for name, model in models.items():
        try:
            exclude = (study.general if study else request).exclude
            found[name] = find_new_scans(model, inputs, select, exclude)
        except InputError as error:
            # A clinic need not have the data of every model in a folder.
            lacks = all(problem.code in _ABSENT for problem in error.problems)
            (
                absent if lacks and len(request.models) < len(models) else problems
            ).found += error.problems
            notes.append(
                f"Warning: {name} scored nobody: {error.problems[0].where}: "
                f"{error.problems[0].cause}"
            )
    problems.raise_any()
    if not found:
        absent.raise_any()
    models = {name: models[name] for name in found}
    people = sorted({person for scans in found.values() for person in scans.people})
    check_selected(inputs, set(people))
    batches = [people[at : at + _PEOPLE_PER_STEP] for at in range(0, len(people), _PEOPLE_PER_STEP)]

    def moved() -> set[Path]:
        each = (moved_scans(request.output_dir, scans, inputs.roots) for scans in found.values())
        return set().union(*each)

    def plan() -> list[Step]:
        """A step for each batch of people. It depends on the output folder."""
        scored = {name: set(scans.people) for name, scans in found.items()}
        check_models(request.output_dir, models, scored)
        outdated = moved()
        for scans in found.values():
            check_people(request.output_dir, scans, outdated)
        of_group = read_ledger(request.output_dir, GROUP).files
        return [
            _scoring_step(
                batch,
                [
                    Scoring(
                        models[name],
                        own,
                        existing_scores(models[name], own, request.output_dir, of_group, outdated),
                    )
                    for name, scans in found.items()
                    if (own := scans.of(batch)).people
                ],
            )
            for batch in batches
        ]

    if request.dry_run:
        for name, scans in found.items():
            progress.say(f"{name} scores: {', '.join(' '.join(key).strip() for key in scans.keys)}")
            for key, why in scans.refused.items():
                progress.say(f"  Declined: {' '.join(key).strip()}: {why}")
        describe_steps(plan(), plugin, progress)
        return []

    with open_job(request) as job:
        with job.publishing():
            planned = plan()
        while True:
            steps = planned
            run_steps(steps, job, plugin, progress)
            outcomes = [one for step in steps for one in _stage_batch(step, job, request)]
            lines = [line for _, line in outcomes]
            with job.publishing():
                if before_publishing:
                    before_publishing(job.staged)
                planned = plan()
                if [s.name for s in planned] == [s.name for s in steps]:
                    stage_dataset(job, request, inputs, lines)
                    checksums = {name: model.checksum for name, model in models.items()}
                    notes += publish_people(job.staged, request.output_dir, checksums, moved())
                    break
            progress.say("These people's scans or scores changed meanwhile; renewing the reports")
            shutil.rmtree(job.staged)
    report = request.output_dir / f"{people[0] if len(people) == 1 else 'sub-*'}.html"
    notes += [f"Warning: {caution}" for model in models.values() for caution in model.cautions]
    progress.say("\n".join(["", *sorted(lines), *notes, f"Report: {report}"]))
    return [status for status, _ in outcomes]


def _stage_batch(step: Step, job: Job, request: Request) -> list[tuple[str, str]]:
    """Gives each scan's status and a line on it. One batch's figures are in memory at a time."""
    job.stage(step)
    pages, lines = load(folder_of(step, job.work), "people")
    for page in pages:
        write_bytes(
            participant_page(page, provenance(request)).encode(), job.staged / f"{page.person}.html"
        )
    return lines


def _read_models(request: Request) -> dict[str, FittedModel]:
    models: dict[str, FittedModel] = {}
    paths: dict[str, Path] = {}
    problems = Problems()
    for given in request.models:
        check_finished(given)
    for path in find_models(request.models):
        with problems.collect():
            model = read_model(path)
            if (twin := paths.setdefault(model.name.lower(), path)) != path:
                cause = (
                    f"is named {model.name}, and so is {twin}; their scores would have one "
                    "file name"
                )
                raise refusal(
                    path, cause, "Score them into separate output folders.", ExitCode.USAGE
                )
            _check_covariates(model, request.analysis.get("covariates", ()), path)
            if not request.realign and any(
                getattr(recipe, "realigns", False) for recipe in model.recipes
            ):
                cause = (
                    "was derived from realigned scans, and the score of a scan that is not would "
                    "be wrong"
                )
                raise refusal(
                    path,
                    cause,
                    "Leave out --no-realign, or derive the model with it.",
                    ExitCode.USAGE,
                )
            models[model.name] = _with_window(model, request.features.get("window"), path)
    problems.raise_any()
    return models


def _check_covariates(model: FittedModel, asked: Collection[str], path: Path) -> None:
    """Platforms repeat the group level's flags here, which is fine if the model has them."""
    adjusted = model.adjustment.levels if model.adjustment else {}
    if absent := [name for name in asked if header_key(name) not in map(header_key, adjusted)]:
        remedy = "Leave out --covariates, or derive or calibrate the model with them."
        raise refusal(path, f"cannot adjust z for {listing(absent)}", remedy, ExitCode.USAGE)


def _with_window(model: FittedModel, window: list[float] | None, path: Path) -> FittedModel:
    """A model of static scans cannot know which minutes of a dynamic one to average."""
    if window is None:
        return model
    for recipe in model.recipes:
        if isinstance(recipe, FileRecipe) and recipe.window and recipe.window != tuple(window):
            cause = "was derived from {:g} to {:g} min, and a score of other minutes would be wrong"
            raise refusal(path, cause.format(*recipe.window), "Leave out --window.", ExitCode.USAGE)
    return model.changed(
        recipes=tuple(
            r.changed(window=window) if isinstance(r, FileRecipe) else r for r in model.recipes
        )
    )


def _scoring_step(people: list[str], scorings: list[Scoring]) -> Step:
    return Step(
        f"Score {span(people)} with {listing((one.model.name for one in scorings), 3)}",
        score_people,
        (scorings,),
        scans=tuple(job for one in scorings for found in one.scans.sets for job in found.jobs),
        memory_gb=DRAWING_GB
        + sum(scoring_gb(one.model.recipes, len(one.scans.keys)) for one in scorings),
    )

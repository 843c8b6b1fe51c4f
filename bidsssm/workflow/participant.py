"""The participant level with a model: score new people and write their reports."""

from pathlib import Path

import pandas as pd

from bidsssm.core.errors import ExitCode, Problems, refusal
from bidsssm.core.features import Recipe
from bidsssm.core.model import Model
from bidsssm.inputs.datasets import read_json
from bidsssm.inputs.new_scans import NewScans, find_new_scans
from bidsssm.outputs.model_file import find_models, read_model
from bidsssm.outputs.naming import Names
from bidsssm.outputs.publishing import GROUP, publish_people, read_ledger
from bidsssm.outputs.writer import write_bytes
from bidsssm.report.chapters import Chapter
from bidsssm.report.pages import participant_page
from bidsssm.workflow.engine import Progress, choose_plugin, folder_of, run_steps
from bidsssm.workflow.job import check_destinations, open_job, provenance, stage_dataset
from bidsssm.workflow.reading import SCANS_PER_STEP, reading_steps
from bidsssm.workflow.request import Request
from bidsssm.workflow.scoring import score_people
from bidsssm.workflow.steps import Step, in_order
from bidsssm.workflow.study import check_selected, file_filter, inputs_of, study_of
from bidsssm.workflow.tasks import load


def run_participant(request: Request, progress: Progress) -> None:
    study = study_of(request) if request.study else None
    inputs = inputs_of(request, study)
    plugin = choose_plugin(request.plugin_file, request.nprocs, request.memory_gb)
    progress.say("Finding and checking the inputs")
    check_destinations(request, inputs)
    models = _read_models(request)

    def select(recipe: Recipe) -> dict[str, str]:
        return file_filter(request, recipe.name, recipe.entities.get("suffix", ""))

    problems, found = Problems(), {}
    for name, model in models.items():
        with problems.collect():
            found[name] = find_new_scans(
                model, inputs, select, (study.general if study else request).exclude
            )
    problems.raise_any()
    check_selected(inputs, {person for scans in found.values() for person in scans.people})
    steps = [
        step
        for name, scans in found.items()
        for step in _scoring_steps(models[name], scans, request.output_dir)
    ]
    if request.dry_run:
        for name, scans in found.items():
            progress.say(f"{name} scores: {', '.join(' '.join(key).strip() for key in scans.keys)}")
            for key, why in scans.refused.items():
                progress.say(f"  Declined: {' '.join(key).strip()}: {why}")
        progress.say("\n  ".join(["Steps:", *(step.label for step in in_order(steps))]))
        return

    with open_job(request) as job:
        run_steps(steps, job.work, plugin, progress)
        chapters: dict[str, list[Chapter]] = {}
        lines = []
        for step in steps:
            job.stage(folder_of(step, job.work))
            for person, chapter, outcomes in load(folder_of(step, job.work), "people"):
                chapters.setdefault(person, []).append(chapter)
                lines += outcomes
        for person, own in chapters.items():
            write_bytes(
                participant_page(person, own, provenance(request)).encode(),
                job.staged / f"{person}.html",
            )
        stage_dataset(job, request, inputs, lines)
        publish_people(
            job.staged, request.output_dir, {name: m.checksum for name, m in models.items()}
        )
    report = f"{next(iter(chapters))}.html" if len(chapters) == 1 else "sub-*.html"
    progress.say("\n".join(["", *sorted(lines), f"Report: {request.output_dir / report}"]))


def _read_models(request: Request) -> dict[str, Model]:
    models: dict[str, Model] = {}
    paths: dict[str, Path] = {}
    derived_here, problems = read_ledger(request.output_dir, GROUP).models, Problems()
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
            if derived_here.get(model.name, model.checksum) != model.checksum:
                cause = (
                    f"is not the model named {model.name} that was derived in {request.output_dir}"
                )
                raise refusal(path, cause, "Score it into another output folder.", ExitCode.USAGE)
            # A model of static scans cannot know which minutes of a dynamic one to average.
            window = request.features.get("window")
            recipes = tuple(
                r.model_copy(update={"window": r.window or tuple(window)})
                if window and r.entities
                else r
                for r in model.recipes
            )
            models[model.name] = model.model_copy(update={"recipes": recipes})
    problems.raise_any()
    return models


def _scoring_steps(model: Model, scans: NewScans, output_dir: Path) -> list[Step]:
    steps, people = [], scans.people
    of_group = set(read_ledger(output_dir, GROUP).files)
    for number, start in enumerate(range(0, len(people), SCANS_PER_STEP)):
        own = people[start : start + SCANS_PER_STEP]
        batch = scans.of(own)
        earlier = _earlier_scores(model, batch, output_dir, of_group)
        steps.append(
            Step(
                f"score_{model.name.replace('+', '_')}_{number}",
                f"Score {model.name}: {own[0]}" + f" to {own[-1]}" * (len(own) > 1),
                score_people,
                (model, batch, earlier),
                tuple(map(reading_steps, batch.sets)),
            )
        )
    return steps


def _earlier_scores(
    model: Model, scans: NewScans, output_dir: Path, of_group: set[str]
) -> list[pd.Series]:
    """These people's rows from this model that the run will not write: those of other sessions,
    and those that the group level wrote."""
    names, rows = Names.of(model.name, model.recipes), []
    fresh = {names.of_person(*key, "scores") for key in (*scans.keys, *scans.refused)}
    for person in scans.people:
        for path in sorted((output_dir / person).rglob(f"*_desc-{model.name}_scores.tsv")):
            relative = path.relative_to(output_dir)
            stays = relative.with_suffix("") not in fresh or relative.as_posix() in of_group
            if (
                stays
                and read_json(path.with_suffix(".json")).get("ModelChecksum") == model.checksum
            ):
                table = pd.read_csv(
                    path,
                    sep="\t",
                    na_values="n/a",
                    keep_default_na=False,
                    float_precision="round_trip",
                )
                rows.append(table.astype({"session_id": object}).fillna({"session_id": ""}).iloc[0])
    return rows

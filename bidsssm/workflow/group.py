"""The group level: check everything, derive each analysis, and publish."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tomli_w

from bidsssm.analysis import check_tables
from bidsssm.core.cohort import Cohort, scan_names
from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.core.figure_style import FigureStyle
from bidsssm.estimators.solvers.interpolation import warm_up_interpolation
from bidsssm.inputs.cohorts import AnalysisInputs, find_cohort
from bidsssm.inputs.study_file import COMPARISON, Study
from bidsssm.model.file import PRIVATE, unsafe_model
from bidsssm.outputs.naming import Names
from bidsssm.outputs.publishing import displaced_analyses, publish_group
from bidsssm.outputs.writer import write_bytes, write_descriptions
from bidsssm.report.pages import Chapter, Drawing, chapter_of, group_page, methods_text
from bidsssm.report.parts import write_sections
from bidsssm.report.references import bibtex
from bidsssm.report.sections.sites import sites_line
from bidsssm.report.wording import so_many
from bidsssm.workflow.deriving import analysis_steps, template_step, threads_for
from bidsssm.workflow.engine import (
    DRAWING_GB,
    Plugin,
    Progress,
    choose_plugin,
    describe_steps,
    fitted,
    images_gb,
    run_steps,
)
from bidsssm.workflow.job import (
    FILES,
    Job,
    check_destinations,
    check_selected,
    inputs_of,
    open_job,
    provenance,
    stage_dataset,
    study_of,
)
from bidsssm.workflow.request import Request
from bidsssm.workflow.steps import Step, Workspace, folder_of, in_order, load

_STUDY = "code/study.toml"
_STUDY_AS_RUN = "code/study_as_run.toml"  # where the other is this run's input


def run_group(request: Request, progress: Progress) -> None:
    study = study_of(request)
    if not study.analyses:
        remedy = "Give --group-column, --case and --control, or a --study with an [analyses.NAME]."
        raise refusal("The group level", "has no analysis to run", remedy, ExitCode.USAGE)
    inputs = inputs_of(request, study)
    plugin = choose_plugin(request)
    progress.say("Finding and checking the inputs")
    problems, found = Problems(), {}
    with problems.collect():
        check_destinations(request, inputs)
    for name in study.analyses:
        with problems.collect():
            found[name] = find_cohort(name, study, inputs)
            if request.dry_run and not any(one.images for one in found[name].sets):
                for warning in check_tables(found[name], study.analyses[name], name):
                    progress.say(f"{name}: Warning: {warning}")
    problems.raise_any()
    cohorts = {name: own.cohort for name, own in found.items()}
    named = (who for cohort in cohorts.values() for who in (*cohort.participants, *cohort.left_out))
    check_selected(inputs, {who.split()[0] for who in named})

    learning = {
        name: [
            template_step(source, threads_for(len(found), plugin)) if source else None
            for source in own.template_sources
        ]
        for name, own in found.items()
    }
    first = [step for steps in learning.values() for step in steps if step]
    rosters = [
        line
        for name, cohort in cohorts.items()
        for line in _roster(name, cohort, whole=request.dry_run)
    ]
    rosters += [f"Note: {note}" for note in study.upgrade_notes]
    if displaced := displaced_analyses(request.output_dir, cohorts):
        rosters.append(
            f"Note: this run replaces the last one in OUTPUT_DIR, so {listing(displaced)} will go "
            f"into {PRIVATE}/superseded_*.zip. To keep both, use another folder or one study."
        )
    for line in rosters:
        progress.say(line)
    if request.dry_run:
        describe_steps([*first, *_steps(study, found, plugin)], plugin, progress)
        return
    fitted(plugin, in_order(_steps(study, found, plugin)))  # a lack of memory is said at once
    with open_job(request) as job:
        # What is done to each scan depends on the templates, so they have a graph of their own.
        run_steps(first, job, plugin, progress, meanwhile=_load_for_workers)
        for name, own in learning.items():
            templates = [
                load(folder_of(step, job.work), "template") if step else None for step in own
            ]
            found[name] = found[name].with_templates(templates)
        steps = _steps(study, found, plugin)
        run_steps(steps, job, plugin, progress)
        for step in reversed(steps):
            job.stage(step)
        chapters = _chapters(steps, job)
        saved = tomli_w.dumps(study.filled_in())
        read_here = _inputs_in_output(request, study)
        differs = _STUDY in read_here and (request.output_dir / _STUDY).read_text("utf-8") != saved
        write_bytes(saved.encode(), job.staged / (_STUDY_AS_RUN if differs else _STUDY))
        write_bytes(
            group_page(inputs.name, chapters, provenance(request), saved).encode(),
            job.staged / "group.html",
        )
        write_bytes(
            bibtex(chapter.methods for chapter in chapters).encode(),
            job.staged / "code/references.bib",
        )
        write_bytes(methods_text(chapters).encode(), job.staged / "code/methods.md")
        write_descriptions(job.staged, {chapter.name: chapter.description for chapter in chapters})
        findings = [line for chapter in chapters for line in chapter.lines()]
        checksums = {
            chapter.name: chapter.model["Checksum"] for chapter in chapters if chapter.model
        }
        with job.publishing():
            stage_dataset(job, request, inputs, rosters + findings)
            notes = publish_group(job.staged, request.output_dir, checksums, read_here)
    progress.say("\n".join(["", *findings, *notes]))
    progress.say(f"Report: {request.output_dir / 'group.html'}")
    for name in (name for name, checksum in checksums.items() if not checksum):
        problems.found += unsafe_model(name).problems
    problems.raise_any()


def _load_for_workers() -> None:
    """Those of the next graph are forks of this process, and would each load these again."""
    from bidsssm.report.brains import anatomy

    anatomy()
    warm_up_interpolation()


def _steps(study: Study, found: dict[str, AnalysisInputs], plugin: Plugin) -> list[Step]:
    """Those whose files are published: each result, and then the drawing of its figures."""
    results = analysis_steps(study, found, plugin)
    if len(results) > 1:
        results.append(
            Step("Compare the analyses", _compare, (study.general.seed,), tuple(results))
        )
    drawing_gb = DRAWING_GB + max(images_gb(own.cohort.recipes) for own in found.values())
    shares = 2 if len(results) == 1 else 1
    return results + [
        Step(
            f"Draw {title}" + (f", part {share + 1}" if shares > 1 else ""),
            _draw,
            (study.general.figures, share, shares),
            (step,),
            memory_gb=drawing_gb,
        )
        for step, title in zip(results, [*found, f"the {COMPARISON}"], strict=False)
        for share in range(shares)
    ]


def _inputs_in_output(request: Request, study: Study) -> set[str]:
    """The study and the files that it names, where they lie in the output folder."""
    output = request.output_dir

    def named(value: object) -> Iterator[Path]:
        if isinstance(value, str) and (path := Path(value)).is_absolute():
            yield path
            if path.resolve().is_relative_to(output):
                yield from path.glob("**/*_model.zip")
        elif isinstance(value, dict | list | tuple):
            for item in value.values() if isinstance(value, dict) else value:
                yield from named(item)

    paths = [*named(study.filled_in()), *filter(None, [request.study])]
    places = {p for path in paths for p in (path.resolve(), path.parent.resolve() / path.name)}
    return {path.relative_to(output).as_posix() for path in places if path.is_relative_to(output)}


def _roster(name: str, cohort: Cohort, *, whole: bool) -> list[str]:
    deriving = cohort.scans[cohort.deriving]
    sizes = np.bincount(
        deriving.drop_duplicates(["person", "label"])["label"], minlength=len(cohort.groups)
    )
    groups = ", ".join(map(so_many, sizes, cohort.groups))
    lines = [f"{name}: derived from {groups}; {(~cohort.deriving).sum()} more scans to score"]
    if cohort.sites.told_by:
        lines.append(f"  {sites_line(cohort.sites)}")
    if cohort.family_column:
        lines.append(
            f"  {deriving['family'].nunique()} families are told apart by {cohort.family_column}. "
            "Set `family_column` to choose another column, or to false for none."
        )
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


def _compare(workspace: Workspace, seed: int) -> None:
    from bidsssm.methods.comparison import compare
    from bidsssm.report.sections.comparison import comparison_part

    part = comparison_part(
        compare([load(folder, "comparable") for folder in workspace.upstream], seed)
    )
    write_sections(workspace.folder / FILES, Names(COMPARISON), part.sections, None)
    workspace.save("part", (COMPARISON, part, {}))


def _draw(workspace: Workspace, style: FigureStyle, share: int, shares: int) -> None:
    name, part, model = load(workspace.upstream[0], "part")
    folder = workspace.folder / FILES / "figures"
    workspace.save(
        "chapter", chapter_of(name, part, model, drawing=Drawing(style, folder, share, shares))
    )


def _chapters(steps: list[Step], job: Job) -> list[Chapter]:
    """Each analysis's, joined from the steps that drew its figures. The comparison comes first."""
    chapters: dict[str, Chapter] = {}
    for step in (step for step in steps if step.function is _draw):
        chapter: Chapter = load(folder_of(step, job.work), "chapter")
        chapters[chapter.name] = chapter.with_figures_of(chapters.get(chapter.name, chapter))
    return sorted(chapters.values(), key=lambda chapter: chapter.name != COMPARISON)

"""`bidsssm-score`: scans that lie in no dataset, of which the output keeps no copy."""

from dataclasses import dataclass, replace
from functools import partial

from bidsssm.core.errors import InputError, Problem, Problems, listing, refusal
from bidsssm.inputs.dicom.read_ahead import read_ahead
from bidsssm.inputs.loose.marks import LabelledScan, marks_of, write_marks
from bidsssm.inputs.readers.loose_scans import open_scans
from bidsssm.model.schema import FittedModel
from bidsssm.outputs.encapsulated_pdf import encapsulated
from bidsssm.pipeline.person_outputs import ScanOutcome
from bidsssm.pipeline.run_record import RunRecord
from bidsssm.report.log_lines import LogLine
from bidsssm.report.pages import PersonPage
from bidsssm.report.pdf import participant_pdf
from bidsssm.workflow.clinic_inputs import GivenScan, given_scans
from bidsssm.workflow.clinic_labels import PlacedScan, check_places, placed_scans, table_of
from bidsssm.workflow.earlier_results import check_models
from bidsssm.workflow.executor import import_nipype
from bidsssm.workflow.model_choice import read_models, scans_by_model
from bidsssm.workflow.plugin_choice import Plugin, choose_plugin
from bidsssm.workflow.progress import Progress
from bidsssm.workflow.request import ClinicRequest, Resources, StudyFlags
from bidsssm.workflow.requested_inputs import participant_job_name
from bidsssm.workflow.scoring_run import ScoringRun, as_html, outcome_lines


def score_visits(request: ClinicRequest, progress: Progress) -> None:
    _, left_out = scored_visits(request, progress)
    if left_out.gathered:
        progress.say("\nThe reports above are complete. The studies below have none.")
    left_out.raise_any()


def scored_visits(request: ClinicRequest, progress: Progress) -> tuple[list[LogLine], Problems]:
    """A line for each result, and what kept any study from having one, if some others have."""
    record = RunRecord("bidsssm-score", request.output_dir)  # its arguments may name the patient
    progress.say("Finding and checking the inputs")
    record.check_destinations()
    models = read_models(request.models, StudyFlags(features={"window": request.window}))
    check_models(request.output_dir, models, {})
    plugin = choose_plugin(Resources(nprocs=request.nprocs))
    given = given_scans(request, models, plugin.processes)
    for line in given.passed_over:
        progress.say(line)
    clinic = _Clinic(request, models, record, plugin, progress, given.unread)
    outcomes = [outcome for turn in given.in_turns() for outcome in clinic.score(turn)]
    if all(outcome.status == "declined" for outcome in outcomes):
        given.unread.raise_any()
        paths = listing(visit.path for visit in request.visits)
        remedy = "The reason is above, and in the report."
        raise refusal(paths, "was declined, and has no score", remedy)
    return outcome_lines(outcomes), given.unread


@dataclass(frozen=True)
class _Clinic:
    request: ClinicRequest
    models: list[FittedModel]
    record: RunRecord
    plugin: Plugin
    progress: Progress
    left_out: Problems  # of DICOM studies, none of which stops the others

    def score(self, given: list[GivenScan]) -> list[ScanOutcome]:
        scans = self._opened(given)
        if not scans:
            return []
        try:
            scoring = self._checked(scans)
        except InputError:
            if self.request.is_one_person or not all(each.given.choice for each in scans):
                raise
            if not (scans := self._without_the_refused(scans)):
                return []
            scoring = self._checked(scans)
        self._say_whose(scans)
        return scoring.run(
            participant_job_name(self.request.models, sorted({each.key[0] for each in scans})),
            # Checked again, as another job may have published meanwhile.
            before_publishing=lambda staged: write_marks(staged, self._marks(scans)),
        )

    def _opened(self, given: list[GivenScan]) -> list[PlacedScan]:
        stated = self.request.stated
        series = [each.choice.series for each in given if each.choice]
        read_ahead(series, self.plugin.processes, meanwhile=import_nipype)
        images = iter(open_scans([each.source for each in given if not each.choice], stated))
        opened = []
        for each in given:
            with self.left_out.collect():
                (scan,) = open_scans([each.source], stated) if each.choice else [next(images)]
                opened.append((each, scan))
        if self.request.is_one_person:
            self.left_out.raise_any()
        return placed_scans(opened, self.request)

    def _checked(self, scans: list[PlacedScan]) -> ScoringRun:
        request = self.request
        self._marks(scans)
        are_from_a_folder = len(request.models) < len(self.models)
        by_model, warnings = scans_by_model(
            table_of(scans, request), self.models, are_from_a_folder=are_from_a_folder
        )
        documents = partial(_documents, scans if request.identifies else [])
        scoring = ScoringRun(by_model, warnings, self.record, self.plugin, self.progress, documents)
        scoring.check()
        return scoring

    def _without_the_refused(self, scans: list[PlacedScan]) -> list[PlacedScan]:
        kept: list[PlacedScan] = []
        for scan in scans:
            of_person = [each for each in kept if each.key[0].lower() == scan.key[0].lower()]
            try:
                self._checked([*of_person, scan])
            except InputError as error:
                self.left_out.gathered += [_of_study(problem, scan) for problem in error.problems]
            else:
                kept.append(scan)
        return kept

    def _marks(self, scans: list[PlacedScan]) -> dict[str, dict[str, object]]:
        output_dir = self.request.output_dir
        check_places(scans, output_dir)
        labelled = [
            LabelledScan(each.key[0], each.visit.person, each.visit.path, each.scan.identity)
            for each in scans
        ]
        return marks_of(labelled, output_dir, is_vouched_for=self.request.is_vouched_for)

    def _say_whose(self, scans: list[PlacedScan]) -> None:
        for each in scans:
            if choice := each.given.choice:
                export = f"export {each.given.argument}"
                names_people = self.request.names_people
                self.progress.say(choice.account(each.key[0], export, names_people=names_people))


def _of_study(problem: Problem, scan: PlacedScan) -> Problem:
    """Its label was never shown, so the series is named instead."""
    assert scan.given.choice is not None
    return replace(problem, where=scan.given.choice.series.where)


def _documents(identified: list[PlacedScan], page: PersonPage, date: str) -> dict[str, bytes]:
    choices = {each.key: each.given.choice for each in identified}
    choice = choices.get((page.person, page.session))
    if choice is None:
        return as_html(page, date) | {"pdf": participant_pdf(page, date)}
    patient = choice.series.patient
    page = replace(page, facts=patient.heading | page.facts)
    pdf = participant_pdf(page, date)
    return as_html(page, date) | {"pdf": pdf, "dcm": encapsulated(pdf, patient.filing)}

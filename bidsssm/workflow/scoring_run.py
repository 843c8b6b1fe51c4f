"""Scoring into an output folder, which other jobs may be adding to at the same time."""

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bidsssm.estimators.threads import in_threads, using_threads
from bidsssm.outputs.job_folder import Job, open_job
from bidsssm.outputs.publishing import GROUP, publish_people, read_ledger
from bidsssm.outputs.writer import write_bytes
from bidsssm.pipeline.new_scans import NewScans
from bidsssm.pipeline.person_outputs import ScanOutcome, page_step
from bidsssm.pipeline.run_record import RunRecord
from bidsssm.pipeline.score import Batch, score, scoring_steps
from bidsssm.pipeline.steps import Executor, Step
from bidsssm.report.log_lines import LogLine, as_text, warning_line
from bidsssm.report.pages import PersonPage, participant_page
from bidsssm.workflow.earlier_results import (
    check_models,
    check_people,
    earlier_scores,
    moved_scans,
)
from bidsssm.workflow.executor import NipypeExecutor, describe_steps
from bidsssm.workflow.plugin_choice import Plugin
from bidsssm.workflow.progress import Progress

_MOST_PEOPLE_PER_STEP = 6


def outcome_lines(outcomes: Sequence[ScanOutcome]) -> list[LogLine]:
    return [LogLine(line, is_warning=status != "scored") for line, status in outcomes]


def as_html(page: PersonPage, date: str) -> dict[str, bytes]:
    return {"html": participant_page(page, date).encode()}


@dataclass(frozen=True)
class ScoringRun:
    by_model: list[NewScans]
    warnings: list[LogLine]
    record: RunRecord
    plugin: Plugin
    progress: Progress
    # The files of a page by their endings. This runs outside the steps, whose arguments are stored.
    documents: Callable[[PersonPage, str], dict[str, bytes]] = as_html

    def check(self) -> None:
        """Refuse at once what does not belong with the results in the output folder."""
        self._page_steps([])

    @property
    def _people_per_step(self) -> int:
        """So that all processes get as many."""
        count = len({person for scans in self.by_model for person in scans.people})
        processes = self.plugin.processes if self.plugin.is_local else 1
        turns = math.ceil(count / processes / _MOST_PEOPLE_PER_STEP)
        return math.ceil(count / processes / turns)

    def describe(self) -> None:
        """For a dry run."""
        for scans in self.by_model:
            names = ", ".join(" ".join(key).strip() for key in scans.keys)
            self.progress.say(f"{scans.model.name} scores: {names}")
            for key, qc in scans.refused.items():
                self.progress.say(f"  Declined: {' '.join(key).strip()}: {qc.text}")
        batches = scoring_steps(self.by_model, self._people_per_step)
        describe_steps(self._page_steps(batches), self.plugin, self.progress)

    def run(
        self,
        job_name: str,
        work_dir: Path | None = None,
        before_publishing: Callable[[Path], None] | None = None,
    ) -> list[ScanOutcome]:
        """`before_publishing` gets the staged folder, while no other job can change the output."""
        with open_job(job_name, self.record.output_dir, work_dir) as job:
            executor = NipypeExecutor(job, self.plugin, self.progress)

            def pages_of(batches: list[Batch]) -> list[Step]:
                with job.publishing():
                    return self._page_steps(batches)

            while True:
                batches, pages = score(
                    self.by_model, executor, self._people_per_step, then=pages_of
                )
                outcomes = self._stage(job, executor, pages)
                with job.publishing():
                    if before_publishing:
                        before_publishing(job.staged)
                    if _names(self._page_steps(batches)) == _names(pages):
                        notes = self._publish(job, outcomes)
                        break
                self.progress.say(
                    "These people's scans or scores changed meanwhile; renewing the reports"
                )
                shutil.rmtree(job.staged)
        self._say_outcomes(outcomes, notes)
        return outcomes

    def _page_steps(self, batches: list[Batch]) -> list[Step]:
        """They depend on what the output folder holds, and refuse what does not belong with it."""
        output_dir = self.record.output_dir
        models = [scans.model for scans in self.by_model]
        people = {scans.model.name: set(scans.people) for scans in self.by_model}
        check_models(output_dir, models, people)
        moved = self._moved()
        for scans in self.by_model:
            check_people(output_dir, scans, moved)
        of_group = read_ledger(output_dir, GROUP).files
        steps = []
        for batch in batches:
            earlier = [
                earlier_scores(output_dir, scans, of_group, moved) for scans in batch.by_model
            ]
            steps.append(page_step(batch, earlier))
        return steps

    def _moved(self) -> set[Path]:
        return {
            folder
            for scans in self.by_model
            for folder in moved_scans(self.record.output_dir, scans, self.record.roots)
        }

    def _stage(self, job: Job, executor: Executor, pages: Sequence[Step]) -> list[ScanOutcome]:
        """One batch's figures are in memory at a time."""
        date = self.record.provenance()["Date"]
        results = list(map(executor.results, pages))

        def write(page: PersonPage) -> None:
            for ending, content in self.documents(page, date).items():
                write_bytes(content, job.staged / f"{page.person}.{ending}")

        def staged_pages() -> Iterator[PersonPage]:
            for of_batch in results:
                job.stage(of_batch.files)
                yield from of_batch.load("pages")

        with using_threads(self.plugin.processes if self.plugin.is_local else 1):
            list(in_threads(write, staged_pages()))
        return sorted(outcome for of_batch in results for outcome in of_batch.load("outcomes"))

    def _publish(self, job: Job, outcomes: list[ScanOutcome]) -> list[str]:
        self.record.stage(job, outcome_lines(outcomes))
        checksums = {scans.model.name: scans.model.checksum for scans in self.by_model}
        return publish_people(job.staged, self.record.output_dir, checksums, self._moved())

    def _say_outcomes(self, outcomes: list[ScanOutcome], notes: list[str]) -> None:
        cautions = [caution for scans in self.by_model for caution in scans.model.cautions]
        lines = [
            LogLine(""),
            *outcome_lines(outcomes),
            *self.warnings,
            *map(LogLine, notes),
            *map(warning_line, cautions),
        ]
        people = {person for scans in self.by_model for person in scans.people}
        page = f"{people.pop()}.html" if len(people) == 1 else "sub-*.html"
        self.progress.say(f"{as_text(lines)}\nReport: {self.record.output_dir / page}")


def _names(steps: Sequence[Step]) -> list[str]:
    return [step.name for step in steps]

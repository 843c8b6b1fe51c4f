"""The steps that prepare the scans which other steps need, and the cache lacks."""

import math
from collections.abc import Sequence

from bidsssm.images.alignment import Normalise, Realign
from bidsssm.images.preparation import ScanJob, ScanStore
from bidsssm.pipeline.memory import reading_gb
from bidsssm.pipeline.steps import Step, Workspace, span

_SCANS_PER_STEP = 24
_FEWEST_SHARED = 9  # scans; for fewer, a second worker takes longer to start than it saves


def reading_steps(
    steps: Sequence[Step], store: ScanStore, processes: int, attempt: str = ""
) -> list[Step]:
    """`attempt` keeps these steps themselves out of the cache."""
    lacking = {job.digest: job for step in steps for job in step.scans if not store.has(job)}
    jobs = list(lacking.values())
    n_batches = math.ceil(len(jobs) / _SCANS_PER_STEP)
    if jobs and _verb(jobs[0]) == "Normalise":  # which takes seconds for each scan
        n_batches = min(len(jobs), processes * math.ceil(n_batches / processes))
    elif len(jobs) >= _FEWEST_SHARED and n_batches % 2:
        n_batches += 1  # so that two workers finish together
    reading = []
    for number in range(n_batches):
        batch = jobs[len(jobs) * number // n_batches : len(jobs) * (number + 1) // n_batches]
        largest = max(math.prod(job.grid.shape) for job in batch)
        label = f"{_verb(batch[0])} {span(job.participant for job in batch)}"
        reading.append(
            Step(label, read_scans, (batch, attempt), memory_gb=0.1 + reading_gb(largest))
        )
    return reading


def read_scans(workspace: Workspace, jobs: list[ScanJob], attempt: str) -> None:
    workspace.store.fill(jobs)


def _verb(job: ScanJob) -> str:
    if any(isinstance(step, Normalise) for step in job.steps):
        return "Normalise"
    if any(isinstance(step, Realign) for step in job.steps):
        return "Realign"
    return "Read"

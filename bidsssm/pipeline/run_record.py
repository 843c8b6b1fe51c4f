"""What an output folder says of the run that wrote it: its inputs, its command and its log."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bidsssm.core.errors import ExitCode, refusal
from bidsssm.inputs.files import read_json
from bidsssm.inputs.readers.dataset import Dataset
from bidsssm.inputs.readers.dataset_roots import generator
from bidsssm.outputs.job_folder import Job
from bidsssm.outputs.writer import DESCRIPTION, write_bytes, write_dataset_files
from bidsssm.pipeline.steps import versions
from bidsssm.report.log_lines import LogLine


@dataclass(frozen=True)
class RunRecord:
    command: str
    output_dir: Path
    dataset: Dataset | None = None  # None for scans that lie in no dataset

    @property
    def roots(self) -> dict[str, Path]:
        return self.dataset.roots if self.dataset else {}

    def provenance(self) -> dict[str, str]:
        return {
            "Date": time.strftime("%Y-%m-%d %H:%M %Z"),
            "Command": self.command,
            "Software": ", ".join(f"{name} {number}" for name, number in versions().items()),
        }

    def check_destinations(self, work_dir: Path | None = None) -> None:
        output = self.output_dir
        sources = [self.dataset.folder, *self.roots.values()] if self.dataset else []
        for folder in filter(None, (output, work_dir)):
            for source in sources:
                _check_outside(folder, source)
        if work_dir and work_dir.is_relative_to(output):
            remedy = "Put it elsewhere: it holds image data, and is not valid BIDS."
            raise refusal(work_dir, "is a working folder inside OUTPUT_DIR", remedy, ExitCode.USAGE)
        if os.access(output / DESCRIPTION, os.F_OK) and generator(output) != "bidsssm":
            cause = "holds a dataset that bidsssm did not write"
            raise refusal(output, cause, "Choose a new or empty folder.", ExitCode.CANNOT_WRITE)

    def stage(self, job: Job, log: Iterable[LogLine]) -> None:
        """This builds on the files in place, so it belongs in the job's turn to publish."""
        authors = (
            read_json(self.dataset.folder / DESCRIPTION).get("Authors") if self.dataset else []
        )
        write_dataset_files(
            job.staged,
            self.output_dir,
            self.roots,
            authors if isinstance(authors, list) else [],
            earlier=read_json(self.output_dir / DESCRIPTION),
        )
        lines = [f"{key}: {value}" for key, value in self.provenance().items()]
        lines += [line.text for line in log]
        name = f"{time.strftime('%Y%m%dT%H%M%S')}_{job.name}_{os.urandom(3).hex()}.log"
        write_bytes("\n".join([*lines, ""]).encode(), job.staged / "logs" / name)


def _check_outside(folder: Path, source: Path) -> None:
    if not folder.is_relative_to(source):
        return
    parts = folder.relative_to(source).parts
    if len(parts) < 2 or parts[0] != "derivatives":
        cause = f"lies in the input {source}, which is never written to"
        remedy = "Choose a folder outside it, or a new one under its derivatives/."
        raise refusal(folder, cause, remedy, ExitCode.CANNOT_WRITE)

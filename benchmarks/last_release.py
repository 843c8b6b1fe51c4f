"""The time of the main jobs, against version 0.2.

Both versions run each job through the commands, in turn, on both cores, with their solvers
compiled. Each scores with its own default model. A time is the mean of two runs by the wall clock.
The table is of 30 patients and 30 controls of `fdg-ad`, in the regions of `aal95`, each over its
mean. This version does more in each job: it scores robustly, reads each scan, and writes a PDF or a
manuscript.
"""

import compileall
import io
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import tomli_w

from benchmarks.alignment import native
from benchmarks.commands import cost_of, lighter, time_ratio
from benchmarks.measurement import ROOT, Measurement, sized
from benchmarks.scanners import CONTRAST, original, source
from bidsssm.core.spaces import Grid
from bidsssm.images.atlases import aal95, regional_means

PAGE = ROOT / "benchmarks" / "last_release.md"
COMMIT = "340c333"
RUNS = sized(2, 1)
_COMMAND = (
    "import sys; sys.path.insert(0, sys.argv.pop(1))\n"
    "from bidsssm.cli.{} import main; sys.exit(main())"
)
_GROUPS = {"group_column": "diagnosis", "case": "AD", "control": "nAD"}
_PEOPLE = sized([], ["--participant-label", "001"])
_DEFAULT_NETWORK = "The default network on that table"


def _versions(scratch: Path) -> tuple[Path, Path]:
    if sized(False, True):  # a shallow clone lacks the old version
        return ROOT, ROOT
    archive = subprocess.check_output(["git", "archive", COMMIT, "bidsssm"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / "old", filter="data")
    for code in (versions := (scratch / "old", ROOT)):
        compileall.compile_dir(code / "bidsssm", quiet=1)  # as an installation does
        subprocess.run([sys.executable, "-m", "bidsssm.estimators.warm_up"], cwd=code, check=True)
    return versions


def write_inputs(scratch: Path) -> None:
    image = nib.load(original("sub-066"))
    values = np.nan_to_num(image.get_fdata(dtype="f4"))
    volume, grid = native(values, Grid.of(image.shape, image.affine), np.random.default_rng(0))
    nib.Nifti1Image(np.float32(volume), grid.matrix).to_filename(scratch / "native.nii.gz")

    people = pd.read_csv(source() / "participants.tsv", sep="\t", index_col="participant_id")
    people = people.groupby("diagnosis").head(30)[["diagnosis"]]
    scans = (nib.load(original(person)) for person in people.index)
    means = [
        regional_means(
            np.where(scan.get_fdata() > 0, scan.get_fdata(), np.nan), scan.affine, aal95()
        )
        for scan in scans
    ]
    means /= np.mean(means, axis=1, keepdims=True)
    dataset = scratch / "table"
    dataset.mkdir()
    (dataset / "dataset_description.json").write_text(
        '{"Name": "A table", "BIDSVersion": "1.10.0"}'
    )
    people.to_csv(dataset / "participants.tsv", sep="\t")
    pd.DataFrame(means, people.index, aal95().regions).to_csv(dataset / "regions.tsv", sep="\t")


def _jobs(scratch: Path, out: Path, *, is_old: bool) -> Iterator[tuple[str, list[object]]]:
    """Each job's name, and its command's module and arguments."""
    model = out / "model"
    derivation = [*CONTRAST, "--derive-on", "cohort=derivation"]
    yield "The default group run on `fdg-ad`", ["main", source(), model, "group", *derivation]
    flags = ["--model", model, "--output-dir", out / "page", "--tracer", "FDG"]
    yield "One native scan to its page", ["score", scratch / "native.nii.gz", *flags]
    yield (
        "The pages of 96 people",
        ["main", source(), out / "pages", "participant", *flags[:2], *_PEOPLE],
    )
    partition = {} if is_old else {"pattern": "partition"}
    analyses = {
        'A network on a table, with `pattern = "partition"`': {"method": "network", **partition},
        "MCP on that table": {"method": "sparse-logistic"},
        _DEFAULT_NETWORK: {"method": "network"},
    }
    for number, (name, analysis) in enumerate(analyses.items()):
        features = {"x": {"kind": "regions", "file": "regions.tsv"}}
        study = out / f"{number}.toml"
        study.write_text(
            tomli_w.dumps(
                {"features": features, "analyses": {"x": lighter(analysis) | analysis | _GROUPS}}
            )
        )
        yield name, ["main", scratch / "table", out / str(number), "group", "--study", study]


def _one_run(scratch: Path, versions: tuple[Path, Path]) -> Iterator[tuple[str, float, float]]:
    old, new = (
        _jobs(scratch, Path(tempfile.mkdtemp(dir=scratch)), is_old=is_old)
        for is_old in (True, False)
    )
    for (name, then), (_, now) in zip(old, new, strict=True):
        costs = [
            cost_of(sys.executable, "-c", _COMMAND.format(module), code, *arguments)
            for code, (module, *arguments) in zip(versions, (then, now), strict=True)
        ]
        yield name, costs[0].seconds, costs[1].seconds


def measure() -> list[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        versions = _versions(scratch)
        write_inputs(scratch)
        runs = [row for _ in range(RUNS) for row in _one_run(scratch, versions)]
    medians = pd.DataFrame(runs).groupby(0, sort=False).median()
    return [
        time_ratio(job, then, now, 1 if job == _DEFAULT_NETWORK else 0.5)
        for job, then, now in medians.itertuples()
    ]

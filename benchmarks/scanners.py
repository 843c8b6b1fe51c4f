"""Other scanners, and accidents.

**The other scanners are simulated.** The model is the default SSM of the 66 derivation scans of
`fdg-ad`. Each of its 30 validation scans is taken as the true activity in a head with a skull. It
is projected with attenuation, scatter and counting noise, and reconstructed by OSEM as ten scanners
would. These differ in resolution, iterations, filters and counts, and in their errors of scatter,
attenuation and sensitivity. They were fixed before robust scoring was tuned, and share no code with
the simulation that it learns from. Each is named in its scans' sidecars, so the model knows that it
is another. A shift is the change from the original scan's z, over the scans that get one.

The 17 controls of that cohort are older than the derivation's, and several are above the limit on
their own scanner. So the share of controls is also given for all 50, each judged by one of three
models that were derived without them.

The same 30 scans are also altered, with no scanner recorded. A wide loss of 30% is planted in
each of the 50 controls: that is disease, and must not be taken for a scanner.

The reconstructions take some minutes. To keep them for the next run, name a folder in
`BIDSSSM_SCANNER_CACHE`.
"""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks import reconstruction
from benchmarks.alterations import accidents, diseases
from benchmarks.commands import BIDSSSM
from benchmarks.measurement import Measurement, real_data, sized
from benchmarks.reconstruction import JUDGING, Array, Scanner, rescanned
from bidsssm.core.spaces import Grid

CONTROL = "nAD"
CONTRAST = ("--group-column", "diagnosis", "--case", "AD", "--control", CONTROL)
BLAMES_THE_SCANNER = r"\b(?:acquisition_shift|acquisition_too_large)\b"
TOLERATED_ERROR = 0.5
SCANNERS = JUDGING[: sized(None, 1)]

# From a participant's ID, scan and grid, to each altered scan with its name.
Alter = Callable[[str, Array, Grid], Iterable[tuple[str, Array]]]


def source() -> Path:
    return real_data() / "fdg-ad"


def original(person: str) -> Path:
    return next(source().glob(f"{person}/pet/*_pet.nii.gz"))


def validation_people(everyone: pd.DataFrame) -> pd.DataFrame:
    return everyone[everyone["cohort"] == "validation"].groupby("diagnosis").head(sized(17, 1))


def seeded(purpose: str, person: str) -> np.random.Generator:
    """The same noise for a scan, whichever others are made or cached."""
    return np.random.default_rng(zlib.crc32(f"{purpose} {person}".encode()))


def run(dataset: Path, out: Path, level: str, *flags: str | Path) -> pd.DataFrame:
    """The table of scores that the command writes."""
    command = [BIDSSSM, dataset, out, level, *flags]
    finished = subprocess.run(command, capture_output=True, text=True)
    # A run that declines every scan has not failed, whatever its exit code.
    if not (out / "scores.tsv").exists():
        raise RuntimeError(finished.stderr)
    text_columns = dict.fromkeys(("provisional", "reason_codes", "verdict", "abnormal"), str)
    scores = pd.read_csv(out / "scores.tsv", sep="\t", dtype=text_columns)
    if "reason_codes" not in scores:  # the table leaves it out when no scan has a reason
        scores["reason_codes"] = ""
    return scores.set_index("participant_id")


def reconstructed(scanner: Scanner, person: str, cache: Path) -> Path:
    # Any edit of the simulation leaves the old scans behind.
    version = hashlib.sha256(Path(reconstruction.__file__).read_bytes()).hexdigest()[:12]
    path = cache / version / scanner.name / f"{person}.nii.gz"
    if not path.exists():
        image = nib.load(original(person))
        rng = seeded(scanner.name, person)
        volume = rescanned(image.get_fdata(dtype="f4"), image.affine, scanner, rng)
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f"unfinished-{os.getpid()}.nii.gz")
        nib.Nifti1Image(volume, image.affine).to_filename(unfinished)
        unfinished.replace(path)
    return path


def _recorded(scanner: Scanner) -> dict[str, str]:
    return {"Manufacturer": "Simulated", "ManufacturersModelName": scanner.name}


class Judge:
    """Derives the default model, and compares new scans' scores with their originals'."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.cache = Path(os.environ.get("BIDSSSM_SCANNER_CACHE", folder / "reconstructed"))
        self.model = folder / "model"
        everyone = pd.read_csv(source() / "participants.tsv", sep="\t", index_col="participant_id")
        self.everyone = everyone
        self.people = validation_people(everyone)
        self.controls = self.people.index[self.people["diagnosis"] == CONTROL]
        self.real_scores = run(
            source(), self.model, "group", *CONTRAST, "--derive-on", "cohort=derivation"
        )
        self.before = self._score({person: original(person) for person in self.people.index}, {})

    def on_scanner(self, scanner: Scanner) -> pd.DataFrame:
        scans = {person: reconstructed(scanner, person, self.cache) for person in self.people.index}
        scores = self._with_shift(self._score(scans, _recorded(scanner)))
        return scores.assign(
            published_shift=scores["z_published"] - self.before["z_published"],
            is_control=scores.index.isin(self.controls),
        )

    def other_controls(self, scanners: Sequence[Scanner]) -> Iterator[pd.DataFrame]:
        """Each half of the derivation's controls, under a model with the 17 in their place."""
        everyone = self.everyone
        is_left = (everyone["diagnosis"] == CONTROL) & (everyone["cohort"] == "derivation")
        unused_patients = self.people.index.difference(self.controls)
        for half in range(sized(2, 1)):
            people = everyone.index[is_left][half::2][: sized(None, 1)]
            model = self.folder / f"without-half-{half}"
            run(source(), model, "group", *CONTRAST, "--exclude", *people, *unused_patients)
            for scanner in scanners:
                scans = {person: reconstructed(scanner, person, self.cache) for person in people}
                yield self._score(scans, _recorded(scanner), model)

    def on_altered(self, people: Iterable[str], alter: Alter) -> dict[str, pd.DataFrame]:
        scans: dict[str, dict[str, Path]] = {}
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            for person in people:
                image = nib.load(original(person))
                grid = Grid.of(image.shape, image.affine)
                altered = alter(person, image.get_fdata(dtype="f4"), grid)
                for name, volume in islice(altered, sized(None, 1)):
                    path = Path(folder, f"{name}_{person}.nii.gz")
                    nib.Nifti1Image(np.float32(volume), image.affine).to_filename(path)
                    scans.setdefault(name, {})[person] = path
            return {name: self._with_shift(self._score(scans[name], {})) for name in scans}

    def _score(
        self, scans: dict[str, Path], recorded: dict[str, str], model: Path | None = None
    ) -> pd.DataFrame:
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            dataset = Path(folder, "data")
            for person, scan in scans.items():
                path = dataset / original(person).relative_to(source())
                path.parent.mkdir(parents=True)
                shutil.copyfile(scan, path)
                sidecar_name = path.name.replace(".nii.gz", ".json")
                sidecar = json.loads(original(person).with_name(sidecar_name).read_text("utf-8"))
                path.with_name(sidecar_name).write_text(json.dumps(sidecar | recorded), "utf-8")
            description = "dataset_description.json"
            shutil.copyfile(source() / description, dataset / description)
            # No diagnosis: the product must not learn the new scanner from its controls.
            facts = self.everyone.loc[list(scans), ["age", "sex"]]
            facts.to_csv(dataset / "participants.tsv", sep="\t")
            scores = run(
                dataset, Path(folder, "out"), "participant", "--model", model or self.model
            )
        return scores.loc[list(scans)]

    def _with_shift(self, scores: pd.DataFrame) -> pd.DataFrame:
        return scores.assign(shift=scores["z"] - self.before["z"])


def _rms(shifts: pd.Series) -> float:
    return float(np.sqrt((shifts**2).mean()))


def _rms_and_largest(shifts: pd.Series) -> str:
    return f"{_rms(shifts):.2f}, {shifts.abs().max():.2f}"


def _provisionally_above(scores: pd.DataFrame) -> float:
    return float(((scores["verdict"] == "above") & (scores["provisional"] == "true")).mean())


def scanner_figures(scores: pd.DataFrame) -> list[Measurement]:
    """With the targets, which hold for all the scanners pooled."""
    both = scores.dropna(subset=["shift", "published_shift"])
    published = _rms(both["published_shift"])
    ratio = _rms(both["shift"]) / published
    with_verdict = float(scores["verdict"].notna().mean())
    above = _provisionally_above(scores[scores["is_control"]])
    return [
        Measurement("Scans with a z", f"{len(both)} of {len(scores)}"),
        Measurement(
            "Shift of `z_published`: RMS, largest",
            _rms_and_largest(both["published_shift"]),
            "at least 0.35 RMS",
            published >= 0.35,
        ),
        Measurement("Shift of `z`: RMS, largest", _rms_and_largest(both["shift"])),
        Measurement("Ratio of the RMS shifts", f"{ratio:.2f}", "at most 0.4", ratio <= 0.4),
        Measurement("Keep a verdict", f"{with_verdict:.1%}", "over 90%", with_verdict > 0.9),
        Measurement(
            "The 17 controls, provisionally `above`", f"{above:.1%}", "at most 8%", above <= 0.08
        ),
    ]


def _abnormal_rows(validation: pd.DataFrame, controls: pd.DataFrame) -> Iterator[Measurement]:
    """Of the scans that have a reading."""

    def share(scores: pd.DataFrame) -> float:
        return float((scores["abnormal"].dropna() == "true").mean())

    for who, scores in (("The 17", validation[validation["is_control"]]), ("All 50", controls)):
        what = f"{who} controls, `abnormal`"
        yield Measurement(what, f"{share(scores):.1%}", "at most 10%", share(scores) <= 0.1)
    patients = share(validation[~validation["is_control"]])
    yield Measurement("The 13 patients, `abnormal`", f"{patients:.1%}")


def scanner_tables(judge: Judge, scanners: Sequence[Scanner]) -> list[list[Measurement]]:
    """All the scanners pooled, and then each."""
    scores = {scanner.name: judge.on_scanner(scanner) for scanner in scanners}
    each = [
        Measurement(name, figure.value, column=figure.what)
        for name in scores
        for figure in scanner_figures(scores[name])
    ]
    pooled = pd.concat(scores.values())
    at_home = float((judge.before.loc[judge.controls, "verdict"] == "above").mean())
    controls = pd.concat([pooled[pooled["is_control"]], *judge.other_controls(scanners)])
    above = _provisionally_above(controls)
    of_controls = [
        Measurement("The 17 controls, `above` on their own scanner", f"{at_home:.1%}"),
        Measurement(
            "All 50 controls, provisionally `above`", f"{above:.1%}", "at most 8%", above <= 0.08
        ),
        *_abnormal_rows(pooled, controls),
    ]
    return [scanner_figures(pooled) + of_controls, each]


def accident_rows(judge: Judge) -> Iterator[Measurement]:
    scores = judge.on_altered(
        judge.people.index,
        lambda person, scan, grid: accidents(scan, grid, seeded("noise", person)),
    )
    for name, table in ({"All accidents": pd.concat(scores.values())} | scores).items():
        errors = table.loc[table["verdict"].notna(), "shift"].abs()
        wrong = int((errors > TOLERATED_ERROR).sum())
        largest = f"{errors.max():.2f}" if len(errors) else ""
        target = f"none off by over {TOLERATED_ERROR}"
        yield Measurement(name, f"{len(errors)} of {len(table)}", target, True, "Keep a verdict")
        yield Measurement(name, str(wrong), target, wrong == 0, "Of those, with z off")
        yield Measurement(name, largest, target, True, "Their largest error")


def disease_rows(judge: Judge) -> Iterator[Measurement]:
    scored = float((judge.real_scores["status"] == "scored").mean())
    yield Measurement("Real scans that stay `scored`", f"{scored:.1%}", "95%", scored >= 0.95)
    controls = judge.everyone.index[judge.everyone["diagnosis"] == CONTROL]
    controls = sized(controls, judge.controls)
    scores = judge.on_altered(controls, lambda _, scan, grid: diseases(scan, grid))
    tables = {f"Loss in {name.replace('-', ' ')}": table for name, table in scores.items()}
    for what, table in ({"No loss": judge.real_scores.loc[controls]} | tables).items():
        is_blamed = table["reason_codes"].str.contains(BLAMES_THE_SCANNER, na=False)
        is_accepted = (table["status"] != "declined") & ~is_blamed
        of_new = is_accepted[judge.controls]
        yield Measurement(
            f"{what}: neither declined nor blamed on the scanner",
            f"{is_accepted.mean():.0%} of {len(table)} controls; {of_new.sum()} of the 17",
            "95%",
            bool(is_accepted.mean() >= 0.95),
        )


def measure() -> list[list[Measurement]]:
    with tempfile.TemporaryDirectory() as folder:
        judge = Judge(Path(folder))
        return [
            *scanner_tables(judge, SCANNERS),
            list(accident_rows(judge)),
            list(disease_rows(judge)),
        ]

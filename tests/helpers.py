"""Running the command in this process, and reading and editing datasets."""

import base64
import contextlib
import io
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import nibabel as nib
import numpy as np
import pandas as pd

from bidsssm.cli.main import main

BIN = Path(sys.executable).parent
PD_FLAGS = ("--group-column", "diagnosis", "--case", "PD", "--control", "HC")
AD_FLAGS = ("--group-column", "diagnosis", "--case", "AD", "--control", "nAD")
DERIVATION = ("--derive-on", "cohort=derivation")


@dataclass
class Run:
    code: int
    text: str


def run(*arguments, expect=0, command=main, draws=False):
    """Figures take most of a small run's time, so they are drawn only if the test asks."""
    text = io.StringIO()
    blank = b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="3"/>'
    figure = {"kind": "figure", "uri": f"data:,{base64.b64encode(blank).decode()}", "inches": 1}
    undrawn = mock.patch("bidsssm.report.pages._picture", lambda *_: dict(figure))
    with (
        contextlib.redirect_stdout(text),
        contextlib.redirect_stderr(text),
        contextlib.nullcontext() if draws else undrawn,
    ):
        try:
            code = command(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
    assert code == expect, text.getvalue()
    return Run(code, text.getvalue())


def toml(values):
    def text(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{k} = {text(v)}" for k, v in value.items()) + "}"
        return json.dumps(value, default=str)

    return "".join(f"{key} = {text(value)}\n" for key, value in values.items() if value is not None)


def write_study(path, features=None, top="", **analyses):
    """Each analysis is a quick SSM of PD against HC, but for the keys that it gives."""
    quick = {"method": "ssm", "group_column": "diagnosis", "case": "PD", "control": "HC"}
    parts = [top + "\n"]
    for name, keys in (features or {"fdg": {"kind": "voxels"}}).items():
        parts.append(f"[features.{name}]\n{toml(keys)}")
    for name, keys in analyses.items():
        light = {"permutations": 0} | (
            {"bootstraps": 0} if keys.get("method", "ssm") == "ssm" else {}
        )
        parts.append(f"[analyses.{name}]\n{toml(quick | light | keys)}")
    path.write_text("\n".join(parts))
    return path


def derive(dataset, out, *flags, features=None, top="", expect=0, draws=False, **analyses):
    study = write_study(out.with_suffix(".toml"), features, top, **(analyses or {"PDRP": {}}))
    return run(dataset, out, "group", "--study", study, *flags, expect=expect, draws=draws)


def group_file(out, pattern):
    (path,) = [*out.glob(f"tpl-*/**/*{pattern}"), *out.glob(f"group/**/*{pattern}")]
    return path


def read_tsv(path):
    return pd.read_csv(path, sep="\t", na_values="n/a", keep_default_na=False)


def group_scores(out, name="PDRP"):
    return read_tsv(group_file(out, f"desc-{name}_scores.tsv")).set_index("participant_id")


def person_scores(out, name="PDRP"):
    paths = sorted(out.glob(f"sub-*/**/*_desc-{name}_scores.tsv"))
    return pd.concat(map(read_tsv, paths)).set_index("participant_id")


def stats(out, key, name="PDRP"):
    return read_tsv(group_file(out, f"stat-{key}_desc-{name}_stats.tsv"))


def statmap(out, key, name="PDRP"):
    return nib.load(group_file(out, f"stat-{key}_desc-{name}_statmap.nii.gz")).get_fdata()


def mask_of(out, name="PDRP"):
    return nib.load(group_file(out, f"desc-{name}_mask.nii.gz")).get_fdata() > 0


def sidecar(out, name="PDRP"):
    return json.loads(group_file(out, f"desc-{name}_model.json").read_text())


def scan_of(dataset, person):
    (path,) = dataset.glob(f"{person}/**/*_pet.nii.gz")
    return path


def edit_scan(path, change):
    image = nib.load(path)
    nib.save(nib.Nifti1Image(np.asarray(change(image.get_fdata()), "f4"), image.affine), path)


def edit_table(path, change):
    table = pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)
    change(table).to_csv(path, sep="\t", index=False)


def new_dataset(root, images, like):
    """A dataset with no tables, of {label: image} named as the scan `like` is."""
    root.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(like.parents[2] / "dataset_description.json", root / "dataset_description.json")
    for label, image in images.items():
        folder = root / f"sub-{label}" / "pet"
        folder.mkdir(parents=True)
        nib.save(image, folder / f"sub-{label}_{like.name.partition('_')[2]}")
    return root


def validator_errors(dataset, *options):
    command = [BIN / "bids-validator-deno", dataset, "--format", "json", *options]
    report = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)
    return [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"]


def measured(volume):
    return np.where(volume == 0, np.nan, volume)


def write_tables(root, facts, **tables):
    """A dataset of tables alone. Each is a mapping of columns, with a row for each person."""
    (root / "phenotype").mkdir(parents=True, exist_ok=True)
    (root / "dataset_description.json").write_text(json.dumps({"Name": "Tables"}))
    named = {"participants": facts} | {f"phenotype/{name}": t for name, t in tables.items()}
    for name, columns in named.items():
        frame = pd.DataFrame(columns).reset_index(drop=True)
        if "participant_id" not in frame:
            frame.insert(0, "participant_id", [f"sub-{n:02}" for n in range(len(frame))])
        frame.to_csv(root / f"{name}.tsv", sep="\t", index=False, na_rep="n/a")
    return root

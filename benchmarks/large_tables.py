"""Large tables, simulated.

The table has 20,000 people and 50 measures, of which ten differ between the groups. It goes through
each method with its default settings in one process. The trend has two visits of each person.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import run_study
from benchmarks.measurement import Measurement, sized
from benchmarks.scale import GROUPS, write_dataset

ROWS = sized(20_000, 80)
COLUMNS = sized(50, 12)
OF_TABLES = {
    "ssm": GROUPS,
    "network": GROUPS,
    "discriminant": GROUPS,
    "differential": {"group_column": "kind", "cases": ["A", "B"], "control": "HC"},
    "ranked-svm": GROUPS,
    "sparse-logistic": GROUPS,
    "outcome": {"outcome": "severity"},
    "trend": {"order": ["1", "2"]},
    "calibrate": GROUPS,
}


def tables(scratch):
    rng, kind = np.random.default_rng(0), np.arange(ROWS) % 4
    logs = rng.normal(size=(ROWS, 5)) @ rng.normal(0, 0.4, (5, COLUMNS)) + rng.normal(
        size=(ROWS, COLUMNS)
    )
    logs[kind > 1, :7] += 0.5
    logs[kind == 3, 7:10] += 0.5
    people = write_dataset(
        scratch / "table",
        diagnosis=np.where(kind > 1, "PD", "HC"),
        kind=np.array(["HC", "HC", "A", "B"])[kind],
        severity=(logs[:, :5].sum(axis=1) + rng.normal(0, 2, ROWS)).round(2),
    )
    measures = pd.DataFrame(np.exp(8 + 0.05 * logs), people).add_prefix("m")
    measures.to_csv(scratch / "table/measures.tsv", sep="\t")
    later = measures * np.exp(0.02 * rng.normal(np.arange(COLUMNS) < 5, 1, logs.shape))
    visits = pd.concat({"ses-1": measures, "ses-2": later}, names=["session_id"])
    visits.to_csv(scratch / "table/visits.tsv", sep="\t")
    for method, keys in OF_TABLES.items():
        if method == "calibrate":
            keys = keys | {"model": str(next((scratch / "ssm").rglob("*_model.zip")))}
        kind, file = (
            "regions" if method == "network" else "table",
            "visits" if method == "trend" else "measures",
        )
        features = {"x": {"kind": kind, "file": f"{file}.tsv"}}
        study = {"features": features, "analyses": {"x": {"method": method, **keys}}}
        cost = run_study(scratch / "table", scratch / method, study, "--nprocs", 1)
        yield Measurement(
            f"{ROWS:,} people, `{method}`", str(cost), "ten minutes", cost.seconds <= 600
        )


def measure() -> list[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        return list(tables(Path(name)))

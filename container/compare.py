"""Fails unless a container's output folder has the scores and networks of a native run.

Processors and libraries round differently, and near a threshold that adds or drops an edge of a
network. So each quantity has a tolerance that no reader would notice, and verdicts must be equal.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

Z_TOLERANCE = 0.02  # of a control SD; pages show z to two decimals
PROBABILITY_TOLERANCE = 0.01
RELATIVE_TOLERANCE = 1e-4  # of what is measured on a scan, such as its global mean
EDGE_TOLERANCE, MOST_EDGES_CHANGED = 1e-3, 0.01


def tolerance_of(name: str, expected: pd.Series) -> float:
    quantity = name.partition("_")[0]
    if quantity == "z" or name == "scanner_shift":  # which is a shift of z
        return Z_TOLERANCE
    if quantity == "probability" or name == "abnormal_p":
        return PROBABILITY_TOLERANCE
    if quantity in ("score", "predicted"):
        return Z_TOLERANCE * np.nan_to_num(expected.std())
    return RELATIVE_TOLERANCE * max(1, expected.abs().max())


def differences_of_scores(expected: pd.DataFrame, actual: pd.DataFrame) -> list[str]:
    """Each table holds everyone's rows, so that a score can be judged by its spread."""
    differing = []
    for name, column in expected.drop(columns="reason", errors="ignore").items():
        if column.dtype.kind != "f":
            is_equal = column.equals(actual[name])
        else:
            tolerance = tolerance_of(str(name), column)
            is_equal = np.allclose(actual[name], column, rtol=0, atol=tolerance, equal_nan=True)
        if not is_equal:
            differing.append(str(name))
    return differing


def networks_agree(expected: pd.DataFrame, actual: pd.DataFrame) -> bool:
    first, second = (table.select_dtypes("number").to_numpy() for table in (expected, actual))
    if first.shape != second.shape:
        return False
    is_close = np.isclose(first, second, rtol=0, atol=EDGE_TOLERANCE, equal_nan=True)
    return bool((~is_close).mean() <= MOST_EDGES_CHANGED)


def read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t")


def faults(native: Path, contained: Path) -> list[str]:
    expected, actual = (
        sorted(path.relative_to(root) for path in root.rglob("*.tsv") if _is_compared(path))
        for root in (native, contained)
    )
    if not expected or expected != actual:
        return [f"There are no results, or only one run has these: {set(expected) ^ set(actual)}"]
    networks = [name for name in expected if name.name.endswith("_relmat.tsv")]
    found = [
        f"{name} differs"
        for name in networks
        if not networks_agree(read(native / name), read(contained / name))
    ]
    by_model: dict[str, list[Path]] = {}
    for name in expected:
        if name not in networks:
            by_model.setdefault(name.name.partition("_desc-")[2], []).append(name)
    for model, names in by_model.items():
        tables = (
            pd.concat([read(root / name) for name in names], ignore_index=True)
            for root in (native, contained)
        )
        columns = differences_of_scores(*tables)
        found += [f"{column} differs in *_desc-{model}" for column in columns]
    return found


def _is_compared(path: Path) -> bool:
    return path.name.endswith(("_scores.tsv", "_relmat.tsv"))


if __name__ == "__main__":
    if differences := faults(*map(Path, sys.argv[1:])):
        sys.exit("\n".join(differences))
    print("The verdicts are equal, and the scores and networks agree.")

"""Rounding on another processor passes the comparison of containers, and a real change fails."""

import numpy as np
import pandas as pd
import pytest

from container.compare import faults
from tests.layouts import put


def results(root, edges=0, **changes):
    z = np.linspace(-1, 3, 9)
    scores = pd.DataFrame({"verdict": "above", "z": z, "score": 40 * z, "global_mean": 4654.1})
    for column, change in changes.items():
        scores.loc[0, column] += change
    put(root / "desc-A_scores.tsv", scores)
    network = np.eye(30)
    network[0, 1 : 1 + edges] = 0.3
    put(root / "desc-A_relmat.tsv", pd.DataFrame(network))
    return root


@pytest.mark.parametrize(
    ("changes", "agrees"),
    [
        ({"global_mean": 0.0002, "z": 0.006, "score": 0.24, "edges": 2}, True),
        ({"z": 0.05}, False),
        ({"score": 4}, False),
        ({"global_mean": 5}, False),
        ({"verdict": "?"}, False),
        ({"edges": 20}, False),
    ],
)
def test_each_quantity_has_its_own_tolerance(tmp_path, changes, agrees):
    assert (faults(results(tmp_path / "a"), results(tmp_path / "b", **changes)) == []) == agrees

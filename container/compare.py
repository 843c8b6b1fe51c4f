"""Fails unless a container's output folder has the scores and networks of a native run."""

import sys
from pathlib import Path

import pandas as pd

# The image's solvers add in another order, and the ranked SVM stops within 1e-5 of its optimum.
TOLERANCE = 1e-4


def tables(root: Path) -> dict[Path, pd.DataFrame]:
    paths = sorted([*root.rglob("*_scores.tsv"), *root.rglob("*_relmat.tsv")])
    return {path.relative_to(root): pd.read_csv(path, sep="\t") for path in paths}


native, contained = (tables(Path(folder)) for folder in sys.argv[1:])
if not native or native.keys() != contained.keys():
    sys.exit(f"There are no results, or only one run has these: {native.keys() ^ contained.keys()}")
largest = 0.0
for name, expected in native.items():
    found = contained[name]
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=TOLERANCE, obj=str(name))
    difference = found.select_dtypes("number") - expected.select_dtypes("number")
    largest = max(largest, difference.abs().max(axis=None))
print(f"{len(native)} tables agree; the largest difference is {largest:.1e}")

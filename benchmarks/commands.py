"""Whole processes: their wall time, their peak memory and their outputs."""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import tomli_w

from benchmarks.measurement import Measurement, sized
from bidsssm.methods.registry import method_named

BIDSSSM = Path(sys.executable).with_name("bidsssm")


class Cost(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


# A child inherits the peak memory of the process that starts it, so a small one does that.
_RELAY = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 2**20)
sys.exit(bool(status))
"""


def cost_of(*command: object) -> Cost:
    printed = subprocess.check_output([sys.executable, "-c", _RELAY, *map(str, command)])
    return Cost(*map(float, printed.split()))


def median_cost(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def time_ratio(what: str, then: float, now: float, most: float) -> Measurement:
    value = f"{now:.3g} s against {then:.3g} s, {now / then:.2f} times"
    return Measurement(what, value, f"at most {most}", now / then <= most)


def lighter(analysis: dict[str, Any]) -> dict[str, int]:
    """Few resamples of each kind that the method has, for `--quick` alone."""
    few = sized({}, {"repeats": 1, "permutations": 19, "bootstraps": 0, "subsamples": 0})
    keys = method_named(analysis["method"]).settings.model_fields
    return {key: count for key, count in few.items() if key in keys}


def run_study(dataset: Path, out: Path, study: dict[str, Any], *flags: object) -> Cost:
    analyses = {name: lighter(keys) | keys for name, keys in study["analyses"].items()}
    out.with_suffix(".toml").write_text(tomli_w.dumps(study | {"analyses": analyses}))
    return cost_of(BIDSSSM, dataset, out, "group", "--study", out.with_suffix(".toml"), *flags)


def performance(out: Path, name: str) -> dict[str, Any]:
    return json.loads(next(out.rglob(f"*desc-{name}_model.json")).read_text())["Performance"]


def table(out: Path, key: str, name: str) -> pd.DataFrame:
    return pd.read_csv(next(out.rglob(f"*stat-{key}_desc-{name}_stats.tsv")), sep="\t")

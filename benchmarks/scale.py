"""Large cohorts, simulated.

The default group run on 100 and on 1,000 simulated FDG-PET scans of 91 × 109 × 91 voxels at 2 mm,
half of them patients, in one process. Then one participant is scored, report included, from each
of the two datasets with the same model; that is the median of nine runs each, in turn.
"""

import tempfile
from pathlib import Path

from benchmarks.commands import BIDSSSM, cost_of, median_cost
from benchmarks.measurement import Measurement
from bidsssm.demo.cohort import write_cohort
from bidsssm.demo.scans import Simulator

FLAGS = "group --group-column diagnosis --case PD --control HC"
SIZES = (100, 1000)


def measure() -> list[Measurement]:
    simulator, group = Simulator(voxel_mm=2), []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for size in SIZES:
            dataset = scratch / f"data{size}"
            write_cohort(
                dataset, simulator, {("HC", "all"): size // 2, ("PD", "all"): size // 2}, seed=size
            )
            group.append(cost_of(BIDSSSM, dataset, scratch / f"out{size}", *FLAGS.split()))
        one = ("participant", "--model", scratch / "out100", "--participant-label")
        turns = [
            [
                cost_of(BIDSSSM, scratch / f"data{s}", scratch / f"new{s}-{n}", *one, s)
                for s in SIZES
            ]
            for n in range(9)
        ]
    single = [median_cost(list(costs)) for costs in zip(*turns, strict=True)]
    ratio, growth = group[1].seconds / group[0].seconds, single[1].seconds / single[0].seconds
    return [
        Measurement("100 scans", str(group[0])),
        Measurement(
            "1,000 scans",
            f"{group[1]}; {ratio:.1f} times as long",
            "at most 12 times, under 3 GB",
            ratio <= 12 and group[1].gigabytes < 3,
        ),
        Measurement(
            "One participant of 100, and of 1,000",
            f"{single[0].seconds:.2f} s and {single[1].seconds:.2f} s",
            "no growth",
            growth < 1.1,
        ),
    ]

"""Resampling in blocks, and the shortcuts of large cohorts."""

import hashlib
import itertools
import threading

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import bidsssm
from bidsssm.estimators import wide
from bidsssm.estimators.threads import in_threads, using_threads
from bidsssm.methods.ssm.analysis import SsmSettings
from bidsssm.validation.blocks import Loop, LoopResults, run_block, run_loops
from tests.helpers import derive, run, statmap

GROUPS = {"group_column": "group", "case": "1", "control": "0"}


@pytest.mark.parametrize("workers", [2, 3, 7])
def test_a_loop_that_stops_early_has_the_same_results_for_any_number_of_workers(workers):
    loop = Loop("toy", lambda item: item % 5 == 3, range(60), enough=lambda hits: sum(hits) >= 3)
    shared = LoopResults(run_block([loop], number, workers) for number in range(workers))
    assert shared.of(loop) == run_loops([loop]).of(loop) and len(shared.of(loop)) == 14


@pytest.mark.slow
def test_one_heavy_analysis_is_split_and_writes_the_same_files(cohort, tmp_path):
    svm = {
        "method": "discriminant",
        "classifier": "svm",
        "repeats": 3,
        "permutations": 19,
        "bootstraps": 20,
    }
    features = {"regions": {"kind": "regions", "realign": False}}
    for count in (1, 2):
        derive(cohort, tmp_path / f"out{count}", "--nprocs", count, features=features, A=svm)
    plan = run(
        cohort,
        tmp_path / "x",
        "group",
        "--study",
        tmp_path / "out2.toml",
        "--nprocs",
        2,
        "--dry-run",
    )
    assert "Resample A, block 2 of 2" in plan.text
    assert results_in(tmp_path / "out1") == results_in(tmp_path / "out2")


@pytest.mark.slow
def test_threads_write_the_same_files(cohort, tmp_path):
    for count in (1, 3):
        features, ssm = {"x": {"kind": "voxels"}}, {"method": "ssm"}
        derive(cohort, tmp_path / f"out{count}", "--nprocs", count, features=features, A=ssm)
    assert results_in(tmp_path / "out1") == results_in(tmp_path / "out3")


def results_in(out):
    paths = [path for path in out.rglob("*") if path.suffix in (".tsv", ".zip", ".gz", ".png")]
    assert len(paths) > 20
    return {path.relative_to(out): hashlib.sha256(path.read_bytes()).digest() for path in paths}


def test_threads_keep_the_order_take_few_items_ahead_and_pass_on_an_error():
    numbers, both = iter(range(100)), threading.Barrier(2)

    def inverse(number):
        both.wait(timeout=10)  # which one thread alone would never pass
        return 1 / (3 - number)

    with using_threads(2):
        results = in_threads(inverse, itertools.islice(numbers, 4))
        assert [next(results) for _ in range(3)] == [1 / 3, 1 / 2, 1]
        with pytest.raises(ZeroDivisionError):
            next(results)
        assert next(in_threads(str, numbers)) == "4" and next(numbers) < 12


def test_defaults_shrink_as_the_cohort_grows_and_a_stated_number_stands():
    settings = SsmSettings(method="ssm", features="x", bootstraps=500, **GROUPS)
    sized = [settings.for_size(people, 50) for people in (200, 400, 20_000)]
    assert [one.permutations for one in sized] == [1000, 500, 99]
    assert [one.bootstraps for one in sized] == [500] * 3


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ssm", "discriminant", "ranked-svm", "sparse-logistic"])
def test_a_large_cohort_finds_a_planted_effect_at_its_true_size(method):
    rng, case = np.random.default_rng(0), np.arange(2200) % 2
    logs = rng.normal(size=(2200, 8)) + np.outer(case, [0.5, -0.5, 0.5, -0.5, 0, 0, 0, 0])
    result = bidsssm.derive(
        pd.DataFrame(np.exp(0.05 * logs)).add_prefix("m"),
        pd.DataFrame({"group": case}),
        method=method,
        **GROUPS,
    )
    lower, upper = result.performance.held_out.auc_interval
    assert result.model.found and lower < ndtr(1 / np.sqrt(2)) < upper and upper - lower < 0.12


@pytest.mark.slow
def test_a_large_null_cohort_finds_nothing():
    values = pd.DataFrame(np.random.default_rng(1).lognormal(0, 0.05, (700, 30))).add_prefix("m")
    assert (
        bidsssm.derive(values, pd.DataFrame({"group": np.arange(700) % 2}), **GROUPS).model.found
        is False
    )


@pytest.mark.slow
def test_scans_that_stay_on_disk_give_the_results_of_scans_in_memory(cohort, tmp_path, monkeypatch):
    edits = {"PDRP": {"bootstraps": 20, "covariates": "age", "remove_covariates": True}}
    derive(cohort, tmp_path / "held", "--no-realign", **edits)
    for name, value in {
        "MOST_BYTES_HELD": 100,
        "_COLUMNS_PER_BLOCK": 3000,
        "_MOST_VALUES_A_BLOCK": 50_000,
        "_ROWS_MAPPED": 5,
    }.items():
        monkeypatch.setattr(wide, name, value)
    monkeypatch.setattr("bidsssm.core.cohort.MOST_BYTES_HELD", 100)
    derive(cohort, tmp_path / "mapped", "--no-realign", **edits)
    for key in ("weight", "icv", "t"):
        np.testing.assert_allclose(
            *(statmap(tmp_path / out, key) for out in ("held", "mapped")), atol=1e-4
        )

"""A person against the controls."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import bidsssm
from bidsssm.images.normalisation import SPACE
from bidsssm.images.registration import all_points

QUICK = {"group_column": "group", "case": "PD", "control": "HC", "bootstraps": 0, "permutations": 0}


def test_the_profile_equals_a_regression_in_the_controls():
    rng = np.random.default_rng(0)
    facts = pd.DataFrame(
        {
            "group": ["HC", "PD"] * 20 + ["HC"],
            "age": rng.normal(65, 8, 41),
            "sex": rng.choice(["F", "M"], 41),
        }
    )
    values = pd.DataFrame(
        rng.normal(size=(41, 6)) + np.outer(facts["age"], rng.normal(0, 0.05, 6))
    ).add_prefix("m")
    model = bidsssm.derive(
        values[:40], facts[:40], covariates=["age", "sex"], log=False, centring="none", **QUICK
    ).model
    found = model.deviation_map(values[40:], facts[40:]).set_index("region")["t"]
    for name in values:
        both = facts.assign(y=values[name], new=1.0 * (facts.index == 40)).query("group == 'HC'")
        assert found[name] == pytest.approx(
            smf.ols("y ~ age + sex + new", both).fit().tvalues["new"], abs=1e-4
        )


@pytest.fixture(scope="module")
def voxels(simulator):
    rng = np.random.default_rng(0)
    scans = [simulator.scan(rng, {"PD": ill}) for ill in (0, 1) * 20]
    facts = pd.DataFrame({"group": ["HC", "PD"] * 20, "age": rng.uniform(50, 80, 40)})
    images = [nib.Nifti1Image(scan, simulator.grid.matrix) for scan in scans]
    return (
        scans,
        facts,
        bidsssm.derive(images, facts, space=SPACE, realign=False, covariates="age", **QUICK),
    )


def map_of(model, simulator, scan):
    image = nib.Nifti1Image(np.float32(scan), simulator.grid.matrix)
    return model.deviation_map(image, pd.DataFrame({"age": [70]}), space=SPACE).get_fdata()


@pytest.mark.slow
def test_the_map_equals_a_regression_of_scans_at_one_level(voxels, simulator):
    scans, facts, result = voxels
    mask, new = result.pattern.get_fdata() != 0, simulator.scan(np.random.default_rng(1), {"PD": 1})
    rows = np.array([scan[mask] for scan in (*scans[::2], new)], dtype=float)
    rows /= np.percentile(rows / np.exp(np.log(rows[:-1]).mean(axis=0)), 75, axis=1, keepdims=True)
    table = pd.DataFrame({"age": [*facts["age"][::2], 70], "new": np.arange(21) // 20})
    found = map_of(result.model, simulator, new)[mask]
    for at in range(0, mask.sum(), 700):
        assert found[at] == pytest.approx(
            smf.ols("y ~ age + new", table.assign(y=rows[:, at])).fit().tvalues["new"], abs=2e-3
        )


@pytest.mark.slow
def test_a_lesion_is_found_where_it_was_put_and_few_controls_have_anything(voxels, simulator):
    model, rng = voxels[2].model, np.random.default_rng(2)
    distance = np.linalg.norm(all_points(simulator.grid) - (-46, -58, 30), axis=1).reshape(
        simulator.grid.shape
    )
    t = map_of(model, simulator, simulator.scan(rng, {}) * np.where(distance < 15, 0.65, 1))
    beyond = np.abs(t) > model.deviation_threshold
    assert (
        (t[beyond] < 0).all()
        and distance[beyond].max() < 15
        and beyond[(distance < 15) & (t != 0)].mean() > 0.8
    )
    largest = [np.abs(map_of(model, simulator, simulator.scan(rng, {}))).max() for _ in range(30)]
    assert np.mean(np.greater(largest, model.deviation_threshold)) < 0.2
    assert max(largest) > 0.7 * model.deviation_threshold


@pytest.mark.slow
def test_what_a_severe_disease_spares_is_not_called_hyperactive(voxels, simulator):
    model, back = (
        voxels[2].model,
        all_points(simulator.grid)[:, 1].reshape(simulator.grid.shape) < -45,
    )
    t = map_of(
        model, simulator, simulator.scan(np.random.default_rng(3), {}) * np.where(back, 0.7, 1)
    )
    assert (
        t.max() < model.deviation_threshold
        and np.median(t[back & (t != 0)]) < -model.deviation_threshold
    )


def test_too_few_controls_give_no_map_and_say_why():
    values = pd.DataFrame(np.random.default_rng(0).lognormal(0, 0.1, (11, 6))).add_prefix("m")
    model = bidsssm.derive(values[:10], pd.DataFrame({"group": ["HC", "PD"] * 5}), **QUICK).model
    with pytest.raises(bidsssm.InputError, match="at least seven"):
        model.deviation_map(values[10:])

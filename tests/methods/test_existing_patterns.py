"""Analyses that build on patterns which exist already: `independent_of`, and a differential."""

import shutil

import numpy as np
import pandas as pd
import pytest

import bidsssm
from bidsssm import InputError
from bidsssm.core.errors import ExitCode
from bidsssm.model.file import read_model
from bidsssm.validation.cross_validation import CvResult
from bidsssm.validation.permutation import PermutationTest
from tests.follow_up import PATTERN, REGIONS, derivation, locked_pattern, uptake
from tests.helpers import (
    derive,
    group_file,
    group_scores,
    person_scores,
    run,
    sidecar,
    stats,
    write_tables,
)

SECOND = np.sin(np.arange(24) * 2.1) + 0.5 * PATTERN / np.abs(PATTERN).max()
SECOND = (SECOND - SECOND.mean()) / np.linalg.norm(SECOND - SECOND.mean())


def with_cognition(seed, size=40):
    """Patients whose memory goes with a second pattern, and with the first one too."""
    rng = np.random.default_rng(seed)
    measures, facts = derivation(seed, size)
    loss = rng.normal(0, 1, 2 * size)
    measures *= np.exp(0.04 * np.outer(loss, SECOND))
    motor = (np.log(measures) @ PATTERN).to_numpy()
    facts["memory"] = (-loss - motor / motor.std() + rng.normal(0, 0.5, 2 * size)).round(2)
    return measures, facts


def residuals(measures):
    logs = np.log(measures.to_numpy())
    return logs - logs.mean(axis=1, keepdims=True)


def test_a_pattern_beside_a_file_is_that_of_the_scans_with_the_other_taken_out(tmp_path):
    other = bidsssm.load_model(locked_pattern(tmp_path / "out"))
    direction = read_model(group_file(tmp_path / "out", "model.zip")).decision.weights
    direction = direction / np.linalg.norm(direction)
    measures, facts = with_cognition(1)
    facts["participant_id"] = [f"sub-{number}" for number in range(len(facts))]
    keys = {"outcome": "memory", "log": True, "bootstraps": 0, "permutations": 19}
    beside = bidsssm.derive(measures, facts, independent_of=tmp_path / "out", **keys)
    logs = residuals(measures)
    logs -= np.outer((logs - logs.mean(axis=0)) @ direction, direction)
    by_hand = bidsssm.derive(pd.DataFrame(np.exp(logs), columns=REGIONS), facts, **keys)
    assert beside.weights.tolist() == pytest.approx(by_hand.weights.tolist(), abs=1e-6)
    assert beside.scores["predicted"].tolist() == pytest.approx(
        by_hand.scores["predicted"].tolist()
    )
    assert beside.weights @ direction == pytest.approx(0, abs=1e-9)
    r = np.corrcoef(beside.scores["predicted"], other.score(measures)["z"])[0, 1]
    assert beside.tables["independence"]["r"].item() == pytest.approx(r)


def test_a_pattern_of_the_same_people_is_refitted_in_each_fold(tmp_path):
    """Against leaving each person out of both differences of means, by hand."""
    measures, facts = with_cognition(2, size=15)
    facts["state"] = np.where(facts["memory"] < facts["memory"].median(), "impaired", "intact")
    dataset = write_tables(
        tmp_path / "data", facts, uptake=measures.assign(participant_id=facts["participant_id"])
    )
    cognitive = {"group_column": "state", "case": "impaired", "control": "intact"}
    derive(
        dataset,
        tmp_path / "out",
        features={"uptake": {"kind": "regions", "file": "phenotype/uptake.tsv"}},
        PDCP=cognitive | {"components": "difference", "independent_of": "PDRP"},
        PDRP={"components": "difference"},
    )
    logs = residuals(measures)

    def difference(rows, is_case):
        weights = rows[is_case].mean(axis=0) - rows[~is_case].mean(axis=0)
        return weights / np.linalg.norm(weights)

    expected = []
    for person in range(len(logs)):
        others = np.arange(len(logs)) != person
        motor = difference(logs[others], (facts["diagnosis"] == "PD").to_numpy()[others])
        left = logs - np.outer(logs @ motor, motor)
        weights = difference(left[others], (facts["state"] == "impaired").to_numpy()[others])
        expected.append((left[person] - left[others].mean(axis=0)) @ weights)
    held_out = group_scores(tmp_path / "out", "PDCP")["score_held_out"]
    assert held_out.tolist() == pytest.approx(expected, abs=1e-9)
    is_impaired = (facts["state"] == "impaired").to_numpy()
    motor = difference(logs, (facts["diagnosis"] == "PD").to_numpy())
    left = logs - np.outer(logs @ motor, motor)
    r = np.corrcoef(left @ difference(left, is_impaired), logs @ motor)[0, 1]
    table = stats(tmp_path / "out", "independence", "PDCP")
    assert table["r"][0] == pytest.approx(r, abs=1e-3)
    assert "PDRP was fitted again without" in (tmp_path / "out/code/methods.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["analysis", "file"])
@pytest.mark.parametrize("method", ["ssm", "discriminant"])
def test_more_of_the_other_pattern_leaves_a_robust_score_of_voxels_alone(
    diseases, tmp_path, source, method
):
    analyses = {"PDRP": {"derive_on": {"cohort": "derivation"}}}
    derive(diseases, tmp_path / "first", **analyses)
    other = "PDRP" if source == "analysis" else tmp_path / "first"
    keys = {"method": method, "case": "MSA", "independent_of": other, "bootstraps": 0}
    if method == "discriminant":
        keys |= {"classifier": "svm", "repeats": 1}
    derive(diseases, tmp_path / "out", **analyses, Beside=keys)
    first, second = (
        read_model(group_file(tmp_path / "out", f"{name}_model.zip")) for name in ("PDRP", "Beside")
    )
    motor = np.zeros(first.space.grid.shape)
    motor[first.space.mask] = first.decision.weights
    motor = motor[second.space.mask]
    if method == "discriminant":
        motor /= np.exp(second.preparation.typical)
    motor -= motor.mean()
    for weights in (second.decision.weights, second.decision.robust.weights):
        assert weights @ motor / np.linalg.norm(weights) / np.linalg.norm(motor) == pytest.approx(
            0, abs=0.01
        )
    assert sidecar(tmp_path / "out", "Beside")["Performance"]["HeldOut"]["AUC"] > 0.85


def test_what_cannot_be_taken_out_is_refused(tmp_path):
    measures, facts = derivation()
    dataset = write_tables(tmp_path / "data", facts, uptake=measures)
    features = {"uptake": {"kind": "regions", "file": "phenotype/uptake.tsv"}}
    circle = {"A": {"independent_of": "B"}, "B": {"independent_of": "A"}}
    assert (
        "leads back to"
        in derive(
            dataset, tmp_path / "out", features=features, expect=ExitCode.USAGE, **circle
        ).text
    )
    with pytest.raises(InputError, match="`independent_of` is for a new pattern"):
        bidsssm.derive(
            measures,
            facts,
            method="network",
            group_column="diagnosis",
            case="PD",
            control="HC",
            independent_of=dataset,
        )
    with pytest.raises(InputError, match="regions that these features do not have"):
        renamed = uptake(np.random.default_rng(0), np.zeros(len(facts))).add_prefix("other")
        bidsssm.derive(
            renamed.join(uptake(np.random.default_rng(1), np.zeros(len(facts)))),
            facts.assign(age=np.arange(60) % 17 + 50),
            outcome="age",
            log=True,
            columns=list(renamed.columns),
            independent_of=locked_pattern(tmp_path / "locked"),
        )


@pytest.fixture(scope="module")
def patterns(diseases, tmp_path_factory):
    """An SSM pattern of each disease, each from its own people, mask and mean image."""
    out = tmp_path_factory.mktemp("patterns") / "out"
    analyses = {
        f"{case}RP": {"case": case, "derive_on": {"cohort": "derivation"}}
        for case in ("PD", "MSA", "PSP")
    }
    derive(diseases, out, **analyses)
    return {name: group_file(out, f"desc-{name}_model.zip") for name in analyses}, out


DIFFERENTIAL = {
    "method": "differential",
    "case": None,
    "cases": ["PD", "MSA", "PSP"],
    "folds": 4,
    "repeats": 2,
}


@pytest.mark.slow
def test_a_differential_of_existing_patterns_uses_their_held_out_scores(
    diseases, patterns, tmp_path
):
    files, source = patterns
    keys = DIFFERENTIAL | {
        "model": list(files.values())[::-1],
        "derive_on": {"cohort": "derivation"},
    }
    out = tmp_path / "out"
    derive(diseases, out, Which=keys)
    scores = group_scores(out, "Which")
    assert stats(out, "existing", "Which")["pattern"].tolist() == list(files)
    for case in DIFFERENTIAL["cases"]:
        original = group_scores(source, f"{case}RP")
        assert np.corrcoef(scores[f"z_{case}"], original["z"])[0, 1] > 0.99
        its_patients = (original["group"] == case) & (original["role"] == "derivation")
        ours = scores.loc[its_patients, f"z_{case}"].mean()
        assert ours == pytest.approx(original.loc[its_patients, "z"].mean(), rel=0.07)
    new = scores[scores["role"] == "prospective"]
    likeliest = new.filter(like="probability_").idxmax(axis=1).str.removeprefix("probability_")
    assert (likeliest == new["group"]).mean() >= 0.6
    model = shutil.copy(group_file(out, "model.zip"), tmp_path)
    run(diseases, tmp_path / "one", "participant", "--model", model, "--participant-label", "053")
    alone = person_scores(tmp_path / "one", "Which")["probability_PD"].item()
    assert alone == pytest.approx(scores.loc["sub-053", "probability_PD"])


@pytest.mark.slow
def test_without_their_private_files_the_patterns_own_people_are_left_out(
    diseases, patterns, tmp_path
):
    files, _ = patterns
    copies = [shutil.copy(path, tmp_path) for path in files.values()]
    refused = derive(
        diseases, tmp_path / "out", expect=ExitCode.BAD_DATA, Which=DIFFERENTIAL | {"model": copies}
    )
    assert "HC has 3 to derive from" in refused.text and "Some shaped the patterns" in refused.text


def test_a_region_under_another_name_does_not_keep_the_other_pattern(tmp_path):
    measures, facts = derivation()
    renamed = measures.rename(columns={measures.columns[-1]: "Pons"})
    keys = {"group_column": "diagnosis", "case": "PD", "control": "HC", "log": True}
    with pytest.raises(InputError, match="where these features have Pons"):
        bidsssm.derive(renamed, facts, independent_of=locked_pattern(tmp_path / "other"), **keys)


def test_the_scores_are_correlated_though_the_other_model_lacks_regions_to_score_by(tmp_path):
    measures, facts = with_cognition(1)
    facts["participant_id"] = [f"sub-{number}" for number in range(len(facts))]
    keys = {"outcome": "memory", "log": True, "bootstraps": 0, "permutations": 0}
    other = locked_pattern(tmp_path / "out")
    beside = bidsssm.derive(measures[REGIONS[:17]], facts, independent_of=other, **keys)
    assert len(beside.tables["independence"]) == 1
    weights = read_model(group_file(other, "model.zip")).decision.weights
    share = (weights[:17] ** 2).sum() / (weights**2).sum()
    assert f"only {share:.0%} of its weight" in repr(beside)
    assert "correlation with the whole pattern is not known" in repr(beside)


def test_a_pattern_of_another_label_is_said_to_be_taken_in_order(tmp_path):
    measures, facts = derivation(3)
    facts["participant_id"] = [f"sub-{number}" for number in range(len(facts))]
    facts.loc[45:, "diagnosis"] = "PSP"
    keys = {"group_column": "diagnosis", "control": "HC", "permutations": 0}
    second = bidsssm.derive(*derivation(1), name="Other", case="PD", bootstraps=0, **keys)
    second.save(tmp_path / "second")
    facts["diagnosis"] = facts["diagnosis"].replace("PD", "MSA")
    models = [locked_pattern(tmp_path / "first"), tmp_path / "second"]
    derived = bidsssm.derive(
        measures,
        facts,
        method="differential",
        cases=["MSA", "PSP"],
        model=models,
        repeats=1,
        **keys,
    )
    assert "PDRP (derived from PD) for MSA" in " ".join(derived.warnings)


def test_noise_in_the_patterns_own_people_is_not_found_too_often():
    """Each score is the inner product with the others' difference of means, as if held out."""
    rng = np.random.default_rng(0)
    signs = np.resize([1, -1], 40)
    plain, allowed = [], []
    for _ in range(400):
        rows = rng.normal(size=(40, 200))
        products = rows @ rows.T
        np.fill_diagonal(products, 0)
        scores = products @ signs
        null = np.array([rng.permutation(signs) @ scores for _ in range(99)])
        p = (1 + (null >= signs @ scores).sum()) / 100
        test = PermutationTest(null, p, signs @ scores, is_quick=False, found=p <= 0.05)
        plain.append(test.found)
        allowed.append(CvResult({}, signs, test).of_held_out_scores(1).test.found)
    assert np.mean(plain) > 0.1 and 0.02 < np.mean(allowed) < 0.08


@pytest.mark.parametrize(
    "keys",
    [
        {"outcome": "memory", "log": True},
        {"group_column": "diagnosis", "case": "PD", "control": "HC"},
    ],
)
def test_where_the_data_differ_is_the_same_beside_another_pattern(keys, tmp_path):
    measures, facts = with_cognition(1)
    facts["participant_id"] = [f"sub-{number}" for number in range(len(facts))]
    keys = keys | {"bootstraps": 0, "permutations": 0}
    alone = bidsssm.derive(measures, facts, **keys)
    beside = bidsssm.derive(
        measures, facts, independent_of=locked_pattern(tmp_path / "out"), **keys
    )
    (name,) = [name for name, table in alone.tables.items() if "t" in table and len(table) == 24]
    pd.testing.assert_frame_equal(beside.tables[name], alone.tables[name])


def test_files_alone_are_refused_in_their_own_cohort_and_doubted_in_another(tmp_path):
    def cohort(seed):
        measures, facts = derivation(seed)
        facts.loc[45:, "diagnosis"] = "PSP"
        measures.loc[45:] *= np.exp(0.1 * SECOND)
        return measures, facts

    keys = {"group_column": "diagnosis", "control": "HC", "permutations": 0}
    for case in ("PD", "PSP"):
        pattern = bidsssm.derive(*cohort(1), name=f"{case}RP", case=case, bootstraps=0, **keys)
        pattern.model.save(tmp_path / f"{case}.zip")
    models = [tmp_path / "PD.zip", tmp_path / "PSP.zip"]
    keys |= {"method": "differential", "cases": ["PD", "PSP"], "model": models, "repeats": 1}
    with pytest.raises(bidsssm.InputError, match="these very people"):
        bidsssm.derive(*cohort(1), **keys)
    assert "optimistic if PDRP and PSPRP" in " ".join(bidsssm.derive(*cohort(2), **keys).warnings)

"""In the API too, rows are joined by key, and a column has one role."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bidsssm
from bidsssm.cli import score
from tests.helpers import group_scores, person_scores, read_tsv, run, scan_of, stats

GROUPS = {"group_column": "group", "case": "PD", "control": "HC", "bootstraps": 0}
SPACE = "MNI152NLin2009aSym"
REGIONS = [f"region{number}" for number in range(20)]


@pytest.fixture(scope="module")
def frame():
    """The controls are numbered first, and the patients are older and have a disease."""
    rng = np.random.default_rng(0)
    is_ill = np.arange(40) >= 20
    logs = rng.normal(0, 0.05, (40, 20)) + np.outer(is_ill, rng.normal(0, 0.05, 20))
    frame = pd.DataFrame(np.exp(logs), columns=REGIONS)
    return frame.assign(
        participant_id=[f"P{number}" for number in range(100, 140)],
        group=np.where(is_ill, "PD", "HC"),
        weight=rng.normal(70, 8, 40),
        updrs=rng.uniform(1, 5, 40) + 20 * is_ill,
        age=rng.uniform(50, 60, 40) + 15 * is_ill,
    )


@pytest.fixture(scope="module")
def plain(frame):
    return bidsssm.derive(frame[["participant_id", *REGIONS]], frame[["group"]], **GROUPS)


@pytest.mark.parametrize("index", ["RID", "visit_code", None])
def test_an_index_is_never_a_measure(frame, index):
    numbered = frame[[*REGIONS, "group"]].set_axis(pd.Index(np.arange(40) ** 2 + 1, name=index))
    assert list(bidsssm.derive(numbered, **GROUPS).weights.index) == REGIONS


def test_a_column_with_another_role_is_never_a_measure(frame):
    result = bidsssm.derive(frame, covariates="weight", clinical="updrs", **GROUPS)
    assert list(result.weights.index) == REGIONS
    assert any("no regions" in text and "age" in text for text in result.warnings)
    with pytest.raises(bidsssm.InputError, match="the groups themselves"):
        bidsssm.derive(frame, columns=[*REGIONS, "group"], **GROUPS)


def test_columns_choose_the_measures(frame):
    result = bidsssm.derive(frame, columns=frame.columns[:12], **GROUPS)
    assert list(result.weights.index) == REGIONS[:12]


@pytest.mark.parametrize("as_index", [False, True])
def test_facts_in_another_order_are_joined_by_key(frame, plain, as_index):
    measures = frame[["participant_id", *REGIONS]]
    facts = frame[["participant_id", "group"]].sample(frac=1, random_state=1)
    if as_index:
        measures = measures.set_index("participant_id")
        facts = facts.set_index("participant_id")["group"]
    scores = bidsssm.derive(measures, facts, **GROUPS).scores
    assert list(scores["group"]) == list(frame["group"])
    np.testing.assert_allclose(scores["z"], plain.scores["z"])


def test_sessions_in_another_order_do_not_invert_a_paired_pattern(frame):
    visits = {"participant_id": [*range(20)] * 2, "session_id": np.repeat(["off", "on"], 20)}
    measures = frame[REGIONS].assign(**visits)
    facts = frame[["group"]].assign(**visits)
    in_order = bidsssm.derive(measures, facts, **GROUPS)
    swapped = bidsssm.derive(measures, pd.concat([facts[20:], facts[:20]]), **GROUPS)
    np.testing.assert_allclose(swapped.weights, in_order.weights)


def test_rows_that_only_an_index_shows_to_be_reordered_are_refused(frame):
    with pytest.raises(bidsssm.InputError, match="another index"):
        bidsssm.derive(frame[REGIONS], frame[["group"]].sort_values("group")[::-1], **GROUPS)


def test_tables_figures_and_the_folder_have_the_same_numbers(plain, tmp_path):
    plain.save(tmp_path / "out")
    saved = group_scores(tmp_path / "out", "pattern")
    np.testing.assert_allclose(saved.loc[plain.scores["participant_id"], "z"], plain.scores["z"])
    on_disk = stats(tmp_path / "out", "roc", "pattern").select_dtypes("number")
    np.testing.assert_allclose(plain.tables["roc"][on_disk.columns], on_disk)
    drawn = {path.stem.removeprefix("pattern_") for path in tmp_path.glob("out/figures/*.png")}
    assert set(plain.figures) == drawn and len(drawn) > 2
    assert isinstance(plain.figures[min(drawn)], Figure)
    assert bidsssm.load_model(tmp_path / "out").name == "pattern"
    with pytest.raises(bidsssm.InputError, match="Name a file"):
        plain.model.save(tmp_path)


def test_a_generator_of_paths_is_scored_and_an_image_with_no_affine_is_refused(cohort, derived):
    model = bidsssm.load_model(derived)
    scores = model.score(cohort.glob("sub-03[45]/pet/*.nii.gz")).set_index("participant_id")
    np.testing.assert_allclose(scores["z"], group_scores(derived).loc[scores.index, "z"], atol=1e-6)
    with pytest.raises(bidsssm.InputError, match="has no affine"):
        model.score(nib.Nifti1Image(np.ones((9, 9, 9)), None), space=SPACE)


@pytest.mark.slow
def test_a_model_of_images_in_memory_flags_no_ordinary_scan(cohort, tmp_path):
    facts = read_tsv(cohort / "participants.tsv")[:28]
    loaded = [nib.load(scan_of(cohort, person)) for person in facts["participant_id"]]
    images = [nib.Nifti1Image(image.get_fdata(), image.affine) for image in loaded]
    keys = GROUPS | {"group_column": "diagnosis", "space": SPACE, "tracer": "FDG"}
    bidsssm.derive(images, facts, **keys).model.save(tmp_path / "x_model.zip")
    options = ["--model", tmp_path / "x_model.zip", "--output-dir", tmp_path / "out"]
    run(scan_of(cohort, "sub-030"), *options, "--space", SPACE, command=score.main)
    assert person_scores(tmp_path / "out", "pattern")["status"].item() == "scored"

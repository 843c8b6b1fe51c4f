"""A covariate must mean the same in a new person's table as it did in the model's."""

import json

import pytest

from bidsssm.core.errors import ExitCode
from tests.follow_up import derivation, followed, locked_pattern
from tests.helpers import derive, group_file, person_scores, run, write_tables

pytestmark = pytest.mark.slow

FEATURES = {"uptake": {"kind": "regions", "file": "phenotype/uptake.tsv"}}
SIDECAR = {"age": {"Units": "years"}, "sex": {"Levels": {"1": "male", "2": "female"}}}


def written(root, measures, facts, sidecar):
    write_tables(root, facts, uptake=measures.assign(participant_id=facts["participant_id"]))
    (root / "participants.json").write_text(json.dumps(sidecar))
    return root


def coded(seed, size):
    measures, facts = followed(seed, size)
    return measures, facts.assign(sex=facts["sex"].map({"M": 1, "F": 2}))


@pytest.fixture(scope="module", params=["ssm", "survival"])
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("codebook")
    measures, facts = coded(1, 60)
    keys = {"covariates": ["age", "sex"]}
    if request.param == "ssm":
        measures, groups = derivation()
        facts["diagnosis"] = groups["diagnosis"]
    else:
        keys |= dict.fromkeys(("group_column", "case", "control", "permutations"))
        keys |= {"method": "survival", "time": "months", "event": "dementia", "repeats": 1}
        keys["model"] = group_file(locked_pattern(folder / "locked"), "model.zip")
    dataset = written(folder / "data", measures, facts, SIDECAR)
    derive(dataset, folder / "out", features=FEATURES, PDRP=keys)
    return group_file(folder / "out", "model.zip")


def scored(model, folder, sidecar, expect=0):
    dataset = written(folder / "new", *coded(7, 1), sidecar)
    table = dataset / "phenotype" / "uptake.tsv"
    flags = ("--model", model, "--tables", table)
    return run(dataset, folder / "out", "participant", *flags, expect=expect)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"age": {"Units": "months"}}, "gives 'age' in months, and PDRP takes it in years"),
        ({"sex": {"Levels": {"1": "female", "2": "male"}}}, "has 1 in 'sex' for “female”"),
    ],
)
def test_another_unit_or_coding_is_refused(model, tmp_path, change, cause):
    assert cause in scored(model, tmp_path, SIDECAR | change, ExitCode.BAD_DATA).text


@pytest.mark.parametrize(
    "sidecar", [{}, {"age": {"Units": "Year"}, "sex": {"Levels": {"1": "M", "2": "F"}}}]
)
def test_another_spelling_or_no_sidecar_is_scored(model, tmp_path, sidecar):
    scored(model, tmp_path, sidecar)
    assert person_scores(tmp_path / "out")["z"].notna().all()

"""What a person's page says, and the one table of everyone's scores."""

import html
import re
import subprocess

import nibabel as nib
import numpy as np
import pytest

from bidsssm.cli import score
from bidsssm.images.normalisation import SPACE
from tests.helpers import BIN, group_scores, person_scores, read_tsv, run, sidecar, validator_errors

pytestmark = pytest.mark.slow


def words(path):
    body = path.read_text().partition("<body")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


@pytest.fixture(scope="module")
def pages(cohort, derived, tmp_path_factory):
    out = tmp_path_factory.mktemp("pages") / "out"
    run(
        cohort,
        out,
        "participant",
        "--model",
        derived,
        "--participant-label",
        "029",
        "030",
        "033",
        "034",
        draws=True,
    )
    return out


def test_the_page_gives_the_tables_verdict_with_the_held_out_counts(pages, derived):
    figures = sidecar(derived)["Performance"]["HeldOut"]
    derivation = group_scores(derived).query("role == 'derivation' and group == 'PD'")
    above = int((derivation["z"] > derivation["normal_limit"]).sum())
    assert figures["SensitivityAtLimit"] == pytest.approx(above / 14)
    scores = person_scores(pages)
    assert {"above", "within"} <= set(scores["verdict"])
    for person, row in scores.iterrows():
        text = words(pages / f"{person}.html")
        assert ("PDRP is raised" in text) == (row["band"] == "high")
        assert ("PDRP is borderline" in text) == (row["band"] == "borderline")
        assert ("PDRP is not raised" in text) == (row["band"] == "low")
        assert ("Abnormal scan." in text) == row["abnormal"]
        assert f"z = {row['z']:z.2f}" in text and "Tracer FDG" in text and "Age " in text
        assert f"{above if row['z'] > row['normal_limit'] else 14 - above} of 14 patients" in text


def test_the_map_is_written_and_the_page_loads_nothing(pages):
    (path,) = pages.glob("sub-033/pet/*_stat-deviation_desc-PDRP_statmap.nii.gz")
    assert np.abs(nib.load(path).get_fdata()).max() > 3
    regions = read_tsv(next(pages.glob("sub-033/pet/*_stat-deviation_desc-PDRP_stats.tsv")))
    assert ((regions["direction"] == "lower") == (regions["change"] < 0))[:10].all()
    page = (pages / "sub-033.html").read_text()
    assert page.count('class="slices') == 3 and not re.search(r'src="(?!data:)|<script', page)
    assert validator_errors(pages) == []


def test_visits_give_the_change_a_year_in_the_order_of_their_dates(derived, simulator, tmp_path):
    rng = np.random.default_rng(0)
    dates = {"c": "2020-01-01", "a": "2022-01-01", "b": "2021-01-01"}
    for name, date in dates.items():
        scan = simulator.scan(
            np.random.default_rng(8), {"PD": 0.4 * (int(date[:4]) - 2019)}, visit=rng
        )
        nib.save(nib.Nifti1Image(scan, simulator.grid.matrix), tmp_path / f"{name}.nii")
    run(
        *(tmp_path / f"{name}.nii" for name in dates),
        "--space",
        SPACE,
        "--id",
        "P",
        "--session",
        *dates,
        "--fact",
        *(f"scan_date={date}" for date in dates.values()),
        "--model",
        derived,
        "--output-dir",
        tmp_path / "out",
        command=score.main,
    )
    z = read_tsv(tmp_path / "out" / "scores.tsv").set_index("session_id")["z"]
    change = z["ses-a"] - z["ses-c"]
    text = words(tmp_path / "out" / "sub-P.html")
    assert change > 1 and f"changed by {change:+.2f} from ses-c to ses-a" in text
    assert float(re.search(r"at (\S+) a year", text)[1]) == pytest.approx(change / 2, abs=0.02)


def test_the_table_of_everyone_stays_whole_under_concurrent_jobs(cohort, derived, pages, tmp_path):
    expected = read_tsv(pages / "scores.tsv")
    command = [
        BIN / "bidsssm",
        cohort,
        tmp_path,
        "participant",
        "--model",
        derived,
        "--participant-label",
    ]
    jobs = [
        subprocess.Popen([*command, person], stdout=subprocess.DEVNULL)
        for person in expected["participant_id"][:3]
    ]
    assert [job.wait() for job in jobs] == [0] * 3
    written = read_tsv(tmp_path / "scores.tsv")
    assert list(written["participant_id"]) == list(expected["participant_id"][:3])
    assert np.allclose(written[["z", "age"]], expected[["z", "age"]][:3])

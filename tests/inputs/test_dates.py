"""Dates are read in one of a fixed list of forms, and are those of the scan that is analysed."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bidsssm
from bidsssm.inputs.dates import certain, placeholders, read_dates
from bidsssm.inputs.identifiers import bids_id
from bidsssm.inputs.readers.bids_index import BidsIndex
from bidsssm.inputs.readers.dataset_facts import acquisition_times, load_facts
from bidsssm.inputs.scan_dates import read_timeline
from bidsssm.inputs.scan_table import Chosen
from bidsssm.inputs.timeline import Timeline
from tests.layouts import put

FORMS = (
    *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.%f+01:00", "%Y/%m/%d", "%Y%m%d"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%a %d/%m/%Y"),
    *("%d %B %Y", "%d-%b-%y", "%b %d, %Y", "%d%b%Y", "%d/%m/%y", "%m/%d/%y", "%y-%m-%d"),
)
PET = {"datatype": "pet", "tracer": "FDG"}


@given(st.lists(st.datetimes(datetime(1995, 1, 1), datetime(2024, 12, 31)), min_size=1, max_size=8))
@pytest.mark.parametrize("form", FORMS)
def test_a_date_is_read_right_or_not_at_all(form, dates):
    readings = read_dates(date.strftime(form) for date in dates)
    for date in dates:
        possible = readings[date.strftime(form)]
        assert date.date() in {one.date() for one in possible.values()}
        assert (certain(possible) or date).date() == date.date()


@pytest.mark.parametrize(
    ("cells", "day"),
    [
        (["03/04/2021", "28/02/2021"], "2021-04-03"),
        (["03/04/2021", "02/28/2021"], "2021-03-04"),
        (["44289"], "2021-04-03"),
        (["03/04/2021"], None),
        (["22-03-21"], None),
        (["Mar-22"], None),
        (["2021113"], None),
        (["2021-02-30"], None),
        (["28/02/2021", "02/28/2021"], None),
        (["28/02/2021", "2021-03-01", "2021-03-02"], None),
    ],
)
def test_a_column_keeps_to_one_form(cells, day):
    date = certain(read_dates(cells)[cells[0]])
    assert (date and date.date().isoformat()) == day


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        (["1900-01-01", "2021-05-06"], [0]),
        (["2021-05-06", "9999-12-31"], [1]),
        (["1970-01-01", "2021-05-06"], [0]),
        (["1925-01-01", "1925-01-01"], [0, 1]),
        (["1900-01-01", "1901-02-11"], []),
        (["1925-11-01", "1927-02-11"], []),
    ],
)
def test_a_placeholder_is_no_date_and_a_shifted_date_is_one(days, expected):
    dates = {("sub-1", str(n)): datetime.fromisoformat(day) for n, day in enumerate(days)}
    assert sorted(int(session) for _, session in placeholders(dates)) == expected


def timeline_of(root, scans, sessions=""):
    """`scans` has each session's rows of its table of scans."""
    for label, rows in scans.items():
        lines = "".join(f"{name}\t{time}\n" for name, time in rows.items())
        put(root / f"sub-1/ses-{label}/sub-1_ses-{label}_scans.tsv", "filename\tacq_time\n" + lines)
    if sessions:
        put(root / "sub-1/sub-1_sessions.tsv", sessions.replace(" ", "\t"))
    keys = [("sub-1", f"ses-{label}") for label in scans]
    facts = load_facts([BidsIndex(root)])
    return read_timeline(
        facts, acquisition_times([root], Chosen()), keys, dict.fromkeys(keys, PET), ()
    ), keys


@pytest.mark.parametrize("day", ["1925-01-01", "2000-01-01"])
def test_the_hour_of_a_replaced_day_does_not_overrule_the_labels(tmp_path, day):
    scans = {
        "baseline": {"pet/a_pet.nii": f"{day}T14:00"},
        "m12": {"pet/a_pet.nii": f"{day}T09:00"},
    }
    timeline, keys = timeline_of(tmp_path, scans)
    assert timeline.in_order(keys[::-1]) == keys and timeline.knows(keys)


@pytest.mark.parametrize(("day", "is_known"), [("2021-03-04", True), ("1925-01-01", False)])
def test_the_hour_orders_two_scans_of_one_real_day(tmp_path, day, is_known):
    scans = {"on": {"pet/a_pet.nii": f"{day}T09:00"}, "off": {"pet/a_pet.nii": f"{day}T14:00"}}
    timeline, keys = timeline_of(tmp_path, scans)
    assert timeline.knows(keys) == is_known
    assert timeline.in_order(keys) == keys or not is_known


def test_the_date_is_that_of_the_analysed_scan(tmp_path):
    later = {
        "anat/sub-1_T1w.nii.gz": "2020-07-10T09:00:00",
        "pet/sub-1_trc-PIB_pet.nii.gz": "2020-09-10T09:00:00",
        "pet/sub-1_trc-FDG_pet.nii.gz": "2021-01-10T09:00:00",
    }
    scans = {"a": {"pet/sub-1_trc-FDG_pet.nii.gz": "2020-01-10T14:00:00"}, "b": later}
    sessions = "session_id acq_time MRI_date\na 2020-01-10 2020-01-10\nb 2020-07-10 2020-07-10\n"
    timeline, (first, second) = timeline_of(tmp_path, scans, sessions)
    assert (timeline.dates[second].date() - timeline.dates[first].date()).days == 366


def test_the_date_of_the_mri_orders_pet_scans_and_does_not_date_them(tmp_path):
    sessions = "session_id MRI_date\non 2020-01-10\noff 2020-07-10\n"
    timeline, keys = timeline_of(Path(tmp_path), {"on": {}, "off": {}}, sessions)
    assert timeline.in_order(keys) == keys and timeline.knows(keys) and not timeline.dates


@pytest.fixture(scope="module")
def visits():
    """Twelve people with two visits, one to two years apart."""
    rng = np.random.default_rng(0)
    people, is_second = np.repeat(np.arange(12), 2), np.tile([0, 1], 12)
    days = 29 * people + is_second * rng.integers(365, 730, 24)
    dates = pd.Series([datetime(2020, 1, 6) + timedelta(days=int(day)) for day in days])
    logs = rng.normal(1, 0.05, (12, 15))[people] + rng.normal(0, 0.01, (24, 15))
    logs += np.outer(days - 29 * people, rng.normal(0, 0.03, 15)) / 365
    facts = pd.DataFrame({"id": people, "session": is_second + 1})
    return pd.DataFrame(np.exp(logs)), facts, dates


def trend(visits, times):
    values, facts, _ = visits
    keys = {"method": "trend", "time": "when", "permutations": 0, "bootstraps": 0}
    return bidsssm.derive(values, facts.assign(when=times), **keys)


@pytest.mark.parametrize("form", ["%a %d/%m/%Y", "%d %b %Y", "%m/%d/%Y %H:%M"])
def test_a_trend_is_the_same_in_every_clear_form(visits, form):
    plain, other = (trend(visits, visits[2].dt.strftime(one)) for one in ("%Y-%m-%d", form))
    pd.testing.assert_frame_equal(plain.scores, other.scores)
    assert repr(plain) == repr(other) and "12 people" in repr(plain)


@pytest.mark.parametrize(("form", "words"), [("%b-%y", "no date"), ("%y-%m-01", "which part")])
def test_a_trend_refuses_an_unclear_form(visits, form, words):
    with pytest.raises(bidsssm.InputError, match=words):
        trend(visits, visits[2].dt.strftime(form))


def test_a_placeholder_in_a_trend_is_a_missing_date(visits):
    dates = visits[2].dt.strftime("%Y-%m-%d")
    coded, blank = (trend(visits, dates.mask(dates.index == 1, x)) for x in ("1900-01-01", None))
    pd.testing.assert_frame_equal(coded.scores, blank.scores)


def test_an_interval_far_from_the_rest_is_named(visits):
    dates = visits[2].dt.strftime("%Y-%m-%d")
    with pytest.raises(bidsssm.InputError, match=r"those of sub-0 \(2\d"):
        trend(visits, dates.mask(dates.index == 0, "2000-01-01"))
    years = (visits[2] - visits[2].groupby(visits[1]["id"]).transform("min")).dt.days / 365
    with pytest.raises(bidsssm.InputError, match="one unit") as refused:
        trend(visits, years * np.where(visits[1]["id"] < 4, 12, 1))
    assert all(f"sub-{person} (" in str(refused.value) for person in range(4))
    soon = trend(visits, years.mask(years.index == 1, 0.1))
    assert any("Check the when of sub-0 (0.1)" in warning for warning in soon.warnings)


def test_a_date_that_defies_the_labels_is_named(visits):
    values, facts, dates = visits
    slipped = dates.mask(dates.index == 3, dates[2] - timedelta(days=200)).dt.strftime("%Y-%m-%d")
    with pytest.raises(bidsssm.InputError, match=r"sub-1 \(ses-2, ses-1\)"):
        trend(visits, slipped)
    facts = facts.assign(scan_date=slipped, dx=facts["id"] % 2)
    keys = {"group_column": "dx", "case": "1", "control": "0", "permutations": 0, "bootstraps": 0}
    assert "sub-1 (ses-2, ses-1)" in " ".join(bidsssm.derive(values, facts, **keys).warnings)


def test_a_second_visit_on_one_day_is_listed_as_left_out(visits):
    dates = visits[2].mask(visits[2].index == 3, visits[2][2]).dt.strftime("%Y-%m-%d")
    assert "another visit has the same time" in " ".join(trend(visits, dates).warnings)


@pytest.mark.parametrize("labels", ["0 0.5 1 1,5 2.0 10", "-6 -0.5 0 3"])
def test_sessions_keep_their_decimals_and_signs(labels):
    keys = [("sub-1", bids_id("ses", label)) for label in labels.split()]
    assert Timeline().in_order(keys[::-1]) == keys and Timeline().knows(keys)
    assert not Timeline().knows([("sub-1", bids_id("ses", label)) for label in ("1.5y", "6m")])


def test_weeks_among_months_stop_the_run():
    rng = np.random.default_rng(0)
    people = np.repeat(np.arange(12), 4)
    months = np.tile([0, 6, 12, 24], 12) * rng.uniform(0.95, 1.05, 48)
    facts = pd.DataFrame({"participant_id": [f"p{person}" for person in people]})
    facts["session_id"] = np.tile(["v1", "v2", "v3", "v4"], 12)
    values = pd.DataFrame(np.exp(rng.normal(0, 0.02, (48, 9)) + rng.normal(0, 0.3, 9)))
    keys = {"method": "trend", "time": "t", "permutations": 0, "bootstraps": 0}
    in_two_waves = months + np.where(people < 5, 1, 40)
    bidsssm.derive(values.add_prefix("r"), facts.assign(t=in_two_waves), **keys)
    mixed = np.where(people < 5, months * 4.35, months)
    with pytest.raises(bidsssm.InputError, match="same visits very different times"):
        bidsssm.derive(values.add_prefix("r"), facts.assign(t=mixed), **keys)

"""Sites, covariates, pairs, outcomes and trends, on cohorts that are built in memory."""

import re

import numpy as np
import pandas as pd
import pytest

import bidsssm
from benchmarks.simulation import GROUPS, World

WORLD = World.of_factors()
QUICK = {"bootstraps": 0, "permutations": 39}
CASE, SITE_OF = np.arange(60) % 2, np.repeat(["A", "B"], 30)


def regions(severity, seed=0, site=None):
    logs = WORLD.logs(np.random.default_rng(seed), np.asarray(severity, dtype=float))
    if site is not None:
        logs += np.outer(np.asarray(site) == "B", 2 * WORLD.effect + 0.1 * np.sin(np.arange(45)))
    return pd.DataFrame(np.exp(logs)).add_prefix("r")


def derived(values, facts, **keys):
    return bidsssm.derive(values, pd.DataFrame(facts), **GROUPS | QUICK | keys)


@pytest.fixture(scope="module", params=["mean", "combat", "none"])
def pooled(request):
    return derived(
        regions(CASE, site=SITE_OF),
        {"group": CASE, "scanner": SITE_OF},
        harmonise=request.param,
        components="shrinkage",
    )


def test_a_new_scan_is_referred_to_its_own_site(pooled, tmp_path):
    pooled.model.save(tmp_path / "model.zip")
    scores = bidsssm.load_model(tmp_path / "model.zip").score(
        regions(0 * CASE, 1, SITE_OF), pd.DataFrame({"Scanner": np.char.lower(SITE_OF)})
    )
    assert list(scores["site"]) == list(SITE_OF) and (scores["status"] == "scored").mean() > 0.9
    assert scores.groupby("site")["z"].mean().abs().max() < 0.8
    assert "2 sites are told apart by scanner" in pooled._repr_html_()


@pytest.mark.parametrize(
    ("facts", "why"),
    [({"scanner": ["C"]}, "(C) is not one of the model's"), ({"age": [60]}, "state its scanner")],
)
def test_a_scan_from_elsewhere_gets_its_score_and_no_verdict(pooled, facts, why):
    row = pooled.model.score(regions([0], 1), pd.DataFrame(facts)).iloc[0]
    assert row["status"] == "flagged" and why in row["reason"] and np.isfinite(row["z"])


def test_one_scanner_a_group_gives_no_verdict_unless_the_column_is_turned_off():
    values, facts = (
        regions(0 * CASE, site=SITE_OF),
        {"group": (SITE_OF == "B") * 1, "site": SITE_OF},
    )
    result = derived(values, facts)
    assert result.model.found is None and "There is no verdict" in repr(result)
    assert (result.scores["status"] == "flagged").all()
    assert derived(values, facts, site_column=False).model.found


@pytest.mark.parametrize(
    "site",
    [
        "A",
        np.where(CASE, "bulbar", None),
        np.where(CASE, np.tile(["limb", "limb", "bulbar"], 20), "none"),
    ],
)
def test_one_site_or_the_site_of_onset_changes_nothing(site):
    plain, told = (derived(regions(CASE), {"group": CASE} | more) for more in ({}, {"site": site}))
    pd.testing.assert_frame_equal(plain.scores, told.scores)


def test_small_sites_are_pooled_and_one_without_controls_is_left_out():
    case = np.r_[CASE[:52], np.ones(8, dtype=int)]
    site = np.repeat(["A", "x", "y", "ward"], [44, 4, 4, 8])
    scores = derived(regions(case), {"group": case, "centre": site}).scores
    assert (
        set(scores["site"][44:52]) == {"small sites"}
        and (scores["role"][:52] == "derivation").all()
    )
    assert (scores["role"][52:] == "prospective").all() and (
        scores["status"][52:] == "flagged"
    ).all()


@pytest.mark.parametrize(
    "keys",
    [
        {"method": "network", "partitions": 0},
        {"method": "discriminant", "repeats": 1, "folds": 4},
        {"method": "ranked-svm", "repeats": 1, "bootstraps": None},
        {
            "method": "sparse-logistic",
            "repeats": 1,
            "folds": 4,
            "subsamples": 0,
            "bootstraps": None,
            "penalty": "lasso",
        },
    ],
    ids=lambda keys: keys["method"],
)
@pytest.mark.slow
def test_every_method_takes_sites_and_removed_covariates(keys):
    age = np.random.default_rng(0).normal(60, 8, 60)
    severity = CASE * np.linspace(1, 4, 60)[np.arange(60) * 7 % 60]
    keys = {k: v for k, v in (GROUPS | QUICK | keys).items() if v is not None} | {
        "permutations": 0,
        "harmonise": "combat",
    }
    facts = pd.DataFrame({"group": CASE, "site": SITE_OF, "age": age})
    result = bidsssm.derive(
        regions(severity + (age - 60) / 20, site=SITE_OF),
        facts,
        covariates="age",
        remove_covariates=True,
        **keys,
    )
    new = result.model.score(regions(severity + (age - 60) / 20, 1, SITE_OF), facts).dropna(
        subset="z"
    )
    means = new.groupby(["site", CASE[new.index]])["z_adjusted"].mean().unstack()
    assert means[0].abs().max() < 1 and (means[1] - means[0]).min() > 1


def test_remove_covariates_takes_age_out_of_the_pattern():
    age, ageing = np.random.default_rng(0).normal(60 + 12 * CASE, 8), WORLD.effect[::-1]
    values = regions(CASE) * np.exp(np.outer((age - 60) / 5, ageing))
    kept, removed = (
        derived(
            values,
            {"group": CASE, "age": age},
            covariates="age",
            remove_covariates=way,
            components="shrinkage",
        )
        for way in (False, True)
    )
    assert (
        np.corrcoef(kept.weights, ageing)[0, 1]
        > 0.5
        > abs(np.corrcoef(removed.weights, ageing)[0, 1]) + 0.2
    )
    assert np.corrcoef(removed.weights, WORLD.effect)[0, 1] > 0.8
    assert removed.model.score(values[:1] * 1.3 + 1).loc[0, "status"] == "flagged"


def test_a_model_that_found_nothing_gives_no_verdict_and_an_untested_one_does():
    nothing, untested = (
        derived(regions(0 * CASE), {"group": CASE}, permutations=count).model for count in (39, 0)
    )
    assert nothing.found is False and untested.found is None
    assert [model.score(regions([0], 1)).loc[0, "status"] for model in (nothing, untested)] == [
        "flagged",
        "scored",
    ]


def test_a_settled_test_stops_early():
    result = derived(
        regions(0 * CASE),
        {"group": CASE},
        method="discriminant",
        classifier="svm",
        repeats=1,
        permutations=999,
    )
    assert int(re.search(r"in (\d+) permutations", repr(result))[1]) < 400


def test_one_person_who_makes_the_pattern_is_named():
    values = regions(0.6 * CASE[:24])
    values.iloc[5] *= np.exp(3 * WORLD.effect[::-1])
    result = derived(values, {"group": CASE[:24]}, components=[1], permutations=0)
    assert any("materially: sub-00006. Without" in warning for warning in result.warnings)
    assert not any(
        "materially" in warning for warning in derived(regions(3 * CASE), {"group": CASE}).warnings
    )


def visits(times, rate, people=12):
    person = np.repeat(np.arange(people), len(times))
    time, own = np.tile(times, people), np.log(regions(np.zeros(people))).to_numpy()[person]
    logs = (
        own
        + 0.1 * (np.log(regions(0 * time, 1)) - WORLD.mean)
        + np.outer(np.take(rate, person, mode="wrap") * time, WORLD.effect)
    )
    return np.exp(logs), pd.DataFrame(
        {
            "participant_id": person,
            "session_id": [f"v{n}" for n in range(len(times))] * people,
            "years": time,
        }
    )


def test_pairs_are_fitted_within_people_and_agree_with_a_trend():
    values, facts = visits([0, 1], [0.2])
    pairs = bidsssm.derive(
        values, facts, group_column="session_id", case="v1", control="v0", **QUICK
    )
    trend = bidsssm.derive(values, facts, method="trend", order=["v0", "v1"], log=True, **QUICK)
    assert (
        pairs.performance.held_out.within_person.right_way
        == 1
        == trend.performance.held_out.right_way
    )
    assert pairs.performance.held_out.auc < 0.8 and pairs.model.found and trend.model.found
    assert np.corrcoef([pairs.weights, trend.weights, WORLD.effect]).min() > 0.95
    assert "in 12 people, with an ICC" in repr(pairs)


def test_a_trend_takes_dates_and_missed_visits_and_compares_two_rates():
    values, facts = visits([0, 1, 2.5], [0.2, 0.6], people=16)
    facts = facts.assign(
        seen=(pd.Timestamp("2020-01-01") + pd.to_timedelta(facts["years"] * 365.25, "D")).dt.date,
        arm=np.where(facts["participant_id"] % 2, "sham", "drug"),
    )
    kept = ~facts.index.isin([1, 5, 6, 7])
    by_years, by_dates = (
        bidsssm.derive(
            values[kept],
            facts[kept],
            method="trend",
            time=time,
            group_column="arm",
            log=True,
            **QUICK,
        )
        for time in ("years", "seen")
    )
    np.testing.assert_allclose(by_dates.weights, by_years.weights, atol=1e-3)
    sham, drug = map(
        float, re.search(r"rate is (\S+) .* in sham and (\S+)", repr(by_dates)).groups()
    )
    assert sham / drug == pytest.approx(3, rel=0.15) and "a year" in repr(by_dates)
    assert "0 of 15 people go against" in repr(by_dates)


def test_an_outcome_is_predicted_with_its_interval_and_difference():
    updrs = np.random.default_rng(0).normal(30, 10, 60).round()
    result = bidsssm.derive(
        regions(updrs / 10),
        pd.DataFrame({"updrs": updrs}),
        method="outcome",
        outcome="updrs",
        **QUICK,
    )
    assert result.model.found and result.performance.held_out.q2 > 0.7
    held_out = result.scores["predicted"]
    assert result.performance.held_out.q2 == pytest.approx(
        1 - np.mean((held_out - updrs) ** 2) / updrs.var()
    )
    new = result.model.score(regions([2, 4], 1), pd.DataFrame({"updrs": [20, np.nan]}))
    assert ((new["predicted_lower"] < [20, 40]) & (new["predicted_upper"] > [20, 40])).all()
    assert new["difference"][0] == new["predicted"][0] - 20 and np.isnan(new["difference"][1])


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.full(60, 3), "is constant"),
        (np.arange(60) % 3, "only 3 levels"),
        (np.where(np.arange(60) < 20, np.arange(60), np.nan), "mostly missing"),
    ],
)
def test_an_unusable_outcome_is_named(values, cause):
    with pytest.raises(bidsssm.InputError, match=cause):
        bidsssm.derive(regions(CASE), pd.DataFrame({"y": values}), method="outcome", outcome="y")


@pytest.mark.parametrize(
    ("keys", "cause"), [({}, "either the `order`"), ({"time": "years"}, "two or more visits")]
)
def test_an_unusable_trend_is_named(keys, cause):
    with pytest.raises(bidsssm.InputError, match=cause):
        bidsssm.derive(regions(CASE), pd.DataFrame({"years": CASE}), method="trend", **keys)


def test_a_pattern_of_a_scanner_is_not_made_good_by_calibrating_on_controls(tmp_path):
    rng, case = np.random.default_rng(0), np.arange(40) % 2
    logs = np.linspace(-1, 1, 12) + rng.normal(0, 0.05, (60, 12))
    logs[:40] += np.outer(case, rng.normal(0, 0.1, 12))
    values, groups = (
        pd.DataFrame(np.exp(logs)).add_prefix("r"),
        {"group_column": "dx", "control": "0"},
    )
    bidsssm.derive(
        values[:40], pd.DataFrame({"dx": case, "site": case}), case="1", **groups
    ).model.save(tmp_path / "m_model.zip")
    with pytest.raises(bidsssm.InputError, match="may be a scanner's"):
        bidsssm.derive(
            values[40:],
            pd.DataFrame({"dx": [0] * 20}),
            method="calibrate",
            model=tmp_path / "m_model.zip",
            **groups,
        )


def test_pairs_that_change_scanner_are_left_out_whole_and_flat_tables_are_taken():
    rng, visit = np.random.default_rng(0), np.arange(40) % 2
    site = np.where(visit & (np.arange(40) < 22), "B", "A")
    values = pd.DataFrame(rng.lognormal(0, 0.05, (40, 12))).add_prefix("r")
    facts = pd.DataFrame({"participant_id": np.arange(40) // 2, "session_id": visit, "site": site})
    result = bidsssm.derive(
        values, facts, group_column="session_id", case="1", control="0", bootstraps=0
    )
    assert result.performance.held_out.within_person.people == 9
    assert "the other scan of its pair" in str(result.warnings) and "several scans" not in str(
        result.warnings
    )


def test_compact_dates_give_a_rate_a_year_and_an_infinite_outcome_is_refused():
    rng, year = np.random.default_rng(0), np.arange(30) % 3
    values = pd.DataFrame(
        np.exp(rng.normal(0, 0.02, (30, 12)) + np.outer(year, rng.normal(0, 0.05, 12)))
    ).add_prefix("r")
    facts = pd.DataFrame({"participant_id": np.arange(30) // 3, "session_id": year})
    keys = {"method": "trend", "time": "when", "bootstraps": 0, "permutations": 19}
    compact, written = (
        repr(bidsssm.derive(values, facts.assign(when=when), **keys))
        for when in (20180109 + 10000 * year, [f"{2018 + n}-01-09" for n in year])
    )
    assert compact == written and " a year" in compact
    with pytest.raises(bidsssm.InputError, match="inf"):
        bidsssm.derive(
            values, pd.DataFrame({"y": [np.inf, *range(29)]}), method="outcome", outcome="y"
        )


def test_a_paired_design_refuses_to_remove_covariates():
    facts = {"id": np.arange(60) // 2, "session": CASE, "group": CASE, "age": 50 + np.arange(60)}
    with pytest.raises(bidsssm.InputError, match="remove_covariates"):
        derived(regions(CASE), facts, covariates="age", remove_covariates=True)

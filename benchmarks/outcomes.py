"""Outcomes and trends.

The simulated cohorts have the covariance of the error rates above. An outcome cohort is 40 people,
and its intervals are judged in 400 new ones. A trend cohort is 20 people with three visits at
uneven times, a fifth of whom miss one, and who keep 90% of their variance from visit to visit.
The real figures come from the command, with default settings but for `harmonise`.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import performance, run_study, table
from benchmarks.measurement import Measurement, real_data, sized
from benchmarks.simulation import World, analyse, decisions, over_cohorts, rate
from bidsssm.validation.outcome_target import q_squared

COHORTS = sized(200, 2)
PEOPLE, NEW = 40, 400


def outcome(world, strength, seed):
    rng = np.random.default_rng([seed, 8])
    value, new = rng.normal(size=PEOPLE), rng.normal(size=NEW)
    result = analyse(
        world.logs(rng, strength * value),
        {"y": value},
        seed=seed,
        method="outcome",
        outcome="y",
        log=True,
        bootstraps=0,
    )
    predicted = decisions(result, world.logs(rng, strength * new))
    margin = (result.scores["predicted_upper"] - result.scores["predicted"])[0]
    lower, upper = result.model.performance.held_out.q2_interval
    return (
        result.model.found,
        np.mean(np.abs(predicted - new) <= margin),
        lower <= q_squared(predicted, new) <= upper,
        result.fit.differences.p.min() > 0.05,
    )


def outcome_of_sites(world, seed):
    """The outcome and the features differ between two sites, and share nothing else."""
    rng, site = np.random.default_rng([seed, 10]), np.arange(PEOPLE) % 2
    facts = {"y": rng.normal(4 * site), "site": site}
    return analyse(
        world.logs(rng, 2 * site),
        facts,
        resamples=0,
        seed=seed,
        method="outcome",
        outcome="y",
        log=True,
        bootstraps=0,
        permutations=99,
    ).model.found


def trend(world, strength, seed):
    rng, person = np.random.default_rng([seed, 9]), np.repeat(np.arange(20), 3)
    time = np.tile([0, 1, 2], 20) + rng.uniform(0, 0.5, 60)
    own, noise = (
        world.logs(rng, np.zeros(20))[person] - world.mean,
        world.logs(rng, 0 * time) - world.mean,
    )
    logs = (
        world.mean
        + np.sqrt(0.9) * own
        + np.sqrt(0.1) * noise
        + np.outer(strength * time, world.effect)
    )
    kept = np.arange(60) % 15 != 4
    facts = {
        "participant_id": person[kept],
        "session_id": np.arange(60)[kept] % 3,
        "years": time[kept],
    }
    result = analyse(
        logs[kept], facts, seed=seed, method="trend", time="years", log=True, bootstraps=0
    )
    new = decisions(
        result,
        world.mean
        + np.sqrt(0.1) * (world.logs(rng, np.zeros(3 * NEW)) - world.mean)
        + np.outer(strength * np.tile([0, 1, 2], NEW), world.effect),
    )
    lower, upper = result.model.performance.held_out.right_way_interval
    return (
        result.model.found,
        np.corrcoef(result.model.decision.weights, world.effect)[0, 1],
        lower <= np.mean(new[2::3] > new[::3]) <= upper,
    )


def real():
    age = {"method": "outcome", "outcome": "age"}
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "fdg")
        run_study(
            real_data() / "fdg-ad",
            out,
            {"features": {"fdg": {"kind": "voxels"}}, "analyses": {"age": age}},
        )
        q2 = performance(out, "age")["HeldOut"]["Q2"]
        yield Measurement("Age from `fdg-ad`: held-out Q²", f"{q2:.2f}", "0.50", q2 >= 0.5)
        out, features = (
            Path(folder, "thickness"),
            {"t": {"kind": "table", "file": "phenotype/thickness.tsv"}},
        )
        run_study(
            real_data() / "thickness-sites",
            out,
            {"features": features, "analyses": {"none": age | {"harmonise": "none"}, "mean": age}},
        )
        for way in ("none", "mean"):
            q2, parts = performance(out, way)["HeldOut"]["Q2"], table(out, "siteq2", way).to_numpy()
            value = f"{q2:.2f}; " + ", ".join(f"{name} {part:.2f}" for name, part in parts)
            yield Measurement(
                f"Age from `thickness-sites`, `{way}`: held-out Q²",
                value,
                *(("0.55", q2 >= 0.55) if way == "none" else ()),
            )


def measure(cohorts=COHORTS) -> list[Measurement]:
    world = World.of_fdg()
    null, planted = (
        np.array(over_cohorts(outcome, cohorts, world, strength)) for strength in (0, 0.5)
    )
    still, rising = (
        np.array(over_cohorts(trend, cohorts, world, strength)) for strength in (0, 0.3)
    )
    inside, r = planted[:, 1].mean(), rising[:, 1].mean()
    return [
        rate("Outcome: found in null cohorts", null[:, 0], at_most=0.08),
        rate(
            "Outcome: found where only two sites differ",
            over_cohorts(outcome_of_sites, cohorts, world),
            at_most=0.08,
        ),
        rate("Outcome: the family-wise map of a null cohort is empty", null[:, 3], at_least=0.92),
        Measurement(
            "Outcome: new people inside their 95% prediction interval",
            f"{inside:.1%}",
            "90 to 98%",
            bool(0.9 <= inside <= 0.98),
        ),
        rate(
            "Outcome: the interval covers the true Q²",
            np.r_[null[:, 2], planted[:, 2]],
            at_least=0.9,
        ),
        rate("Trend: found in null cohorts", still[:, 0], at_most=0.08),
        rate(
            "Trend: the interval covers the true share that rises",
            np.r_[still[:, 2], rising[:, 2]],
            at_least=0.9,
        ),
        Measurement(
            "Trend: recovery of the planted pattern", f"r = {r:.2f}", "0.85", bool(r >= 0.85)
        ),
        *real(),
    ]

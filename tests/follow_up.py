"""Tables of regional uptake, with a locked pattern and people who are followed."""

import numpy as np
import pandas as pd

import bidsssm

REGIONS = [f"region{number:02}" for number in range(24)]
PATTERN = np.cos(np.arange(24) * 0.9)
PATTERN = (PATTERN - PATTERN.mean()) / np.linalg.norm(PATTERN - PATTERN.mean())
_ANATOMY = np.linspace(-0.3, 0.3, 24)
PROFILE = {"kind": "regions"}


def uptake(rng, severity, noise=0.02):
    """A row for each severity, whose unit is about five SDs of the noise."""
    shape = (len(severity), len(REGIONS))
    logs = _ANATOMY + 0.1 * np.outer(severity, PATTERN) + rng.normal(0, noise, shape)
    return pd.DataFrame(np.exp(logs), columns=REGIONS)


def derivation(seed=0, size=30):
    rng = np.random.default_rng(seed)
    is_case = np.arange(2 * size) >= size
    facts = pd.DataFrame(
        {
            "participant_id": [f"sub-old{number:02}" for number in range(2 * size)],
            "diagnosis": np.where(is_case, "PD", "HC"),
        }
    )
    return uptake(rng, is_case + rng.normal(0, 0.4, 2 * size)), facts


def locked_pattern(folder):
    """Its output folder, which has the private file too."""
    keys = {"group_column": "diagnosis", "case": "PD", "control": "HC", "bootstraps": 0}
    bidsssm.derive(*derivation(), name="PDRP", permutations=39, **keys).save(folder)
    return folder


def followed(seed, size=120, log_ratio=2.0):
    """Measures and facts. The log hazard rises by `log_ratio` with the severity, and with age."""
    rng = np.random.default_rng(seed)
    severity = rng.normal(0.5, 0.4, size)
    age = rng.normal(68, 7, size).round()
    hazard = 0.02 * np.exp(log_ratio * (severity - 0.5) + 0.04 * (age - 68))
    until_event = np.ceil(rng.exponential(1 / hazard))
    until_loss = np.ceil(rng.uniform(12, 84, size))
    facts = pd.DataFrame(
        {
            "participant_id": [f"sub-{number:03}" for number in range(size)],
            "age": age,
            "sex": rng.choice(["F", "M"], size),
            "months": np.minimum(until_event, until_loss),
            "dementia": (until_event <= until_loss).astype(int),
        }
    )
    return uptake(rng, severity), facts


def trial(seed, per_arm=25, slowing=0.4, years=(0, 0.5, 1, 2), missed=0.15):
    """Measures and facts, with a row for each visit. Visits are late or early, and some missed."""
    rng = np.random.default_rng(seed)
    rows = []
    for number in range(2 * per_arm):
        is_treated = number % 2
        start = rng.normal(0.7, 0.25)
        rate = rng.normal(0.25 * (1 - slowing * is_treated), 0.08)
        person = {
            "participant_id": f"sub-{number:03}",
            "arm": "drug" if is_treated else "placebo",
            "age": round(rng.normal(65, 7)),
        }
        for visit, planned in enumerate(years):
            if visit and rng.random() < missed:
                continue
            time = round(planned + bool(visit) * rng.normal(0, 0.05), 3)
            severity = start + rate * time
            scale = round(20 * severity + rng.normal(0, 6), 1)
            rows.append(
                person
                | {"session_id": f"ses-{visit}", "years": time, "updrs": scale, "truth": severity}
            )
    facts = pd.DataFrame(rows)
    return uptake(rng, facts.pop("truth").to_numpy()), facts

"""The one scorer. Both levels use it, and it looks at one scan at a time."""

import numpy as np
import pandas as pd
from scipy.special import expit

from bidsssm.analyses.assess.covariates import adjusted_z
from bidsssm.analyses.prepare.scan_checks import Verdict, covered, judge, measure
from bidsssm.core.cohort import Measurements
from bidsssm.core.decisions import Differential, Linear
from bidsssm.core.errors import listing
from bidsssm.core.model import KnownScans, Model
from bidsssm.core.spaces import MeasureSpace
from bidsssm.estimators.arrays import Bools, Floats
from bidsssm.estimators.discriminant.second_stage import decide
from bidsssm.estimators.profiles import fill_missing
from bidsssm.estimators.statistics import z_interval

INDETERMINATE = "indeterminate"
CHECK_COLUMNS = ["coverage", "residual_rms", "profile_correlation"]
_SAME_SCAN = 1e-5
_FEWEST_TELLING_COLUMNS = 5


def prepared_values(model: Model, values: Floats) -> Floats:
    """What the model's decision function is given of one scan."""
    if model.transform is not None and model.checks is not None:
        return model.transform(fill_missing(values, model.checks.typical))
    assert model.imputation is not None
    return np.where(np.isnan(values), model.imputation, values)


def score_scans(
    model: Model, data: Measurements, facts: pd.DataFrame, held_out: pd.DataFrame | None = None
) -> pd.DataFrame:
    """One row per scan of `data`, which is in the model's space.

    `held_out` has the derivation's results by row. Without it they are looked up in the model,
    so that a scan which shaped the pattern never gets an in-sample z or probability.
    """
    measured = pd.DataFrame([_measure(model, data, row) for row in range(len(data.rows))])
    if held_out is None:
        held_out = _recognise(model.known_scans, signatures(model, data, measured))
    verdicts = [
        _verdict(model, data.rows[row], measured.iloc[row], row in held_out.index)
        for row in range(len(measured))
    ]
    for row, doubt in data.doubts.items():
        if verdicts[row].status != "declined":
            verdicts[row] = Verdict(
                "flagged", "; ".join(filter(None, (verdicts[row].reason, doubt)))
            )
    results = _interpret(
        model, measured.drop(columns=CHECK_COLUMNS, errors="ignore"), held_out, facts
    )
    results[[verdict.status == "declined" for verdict in verdicts]] = np.nan
    deriving = held_out["deriving"].reindex(measured.index, fill_value=False)
    lead = pd.DataFrame(verdicts)
    lead.insert(0, "role", np.where(deriving, "derivation", "prospective"))
    checks = measured.filter(CHECK_COLUMNS)
    return pd.concat([lead[["role", "status"]], results, checks, lead["reason"]], axis=1)


def _measure(model: Model, data: Measurements, row: int) -> dict[str, float]:
    decision, values = model.decision, prepared_values(model, data.rows[row])
    if isinstance(decision, Differential):
        scores, probabilities = decision(values)
        found = {f"score_{g}": s for g, s in zip(model.groups[1:], scores, strict=True)}
        found |= {f"probability_{g}": p for g, p in zip(model.groups, probabilities, strict=True)}
    else:
        found = {"score": decision(values)}
    if model.checks is None:
        return found
    present = covered(model.checks, data, row)
    if isinstance(decision, Linear):
        positive = float((values - decision.profile) @ np.maximum(decision.weights, 0))
        found |= {"score_positive": positive, "score_negative": found["score"] - positive}
    filled = fill_missing(data.rows[row], model.checks.typical)
    found["global_mean"] = float(filled.mean(dtype=np.float64))
    rms, correlation = measure(model.checks, data, row)
    return found | dict(
        zip(CHECK_COLUMNS, (_coverage(model, present), rms, correlation), strict=True)
    )


def _coverage(model: Model, present: Floats) -> float:
    """The least share that a scan has of any pattern's squared weight, or of a reference region."""
    if present.min() == 1:
        return 1.0
    decision = model.decision
    patterns = decision.patterns if isinstance(decision, Differential) else (decision,)
    weights = [pattern.weights**2 for pattern in patterns if isinstance(pattern, Linear)]
    if model.transform is not None and model.transform.reference is not None:
        weights.append(model.transform.reference)
    return min(float(present @ weight / weight.sum()) for weight in weights)


def _verdict(model: Model, values: Floats, measured: pd.Series, derived_from: bool) -> Verdict:
    if model.checks is not None:
        verdict = judge(model.checks, *measured[CHECK_COLUMNS])
        if verdict.reason and isinstance(model.space, MeasureSpace) and np.isnan(values).any():
            absent = listing(np.array(model.space.labels)[np.isnan(values)], 6)
            return Verdict(verdict.status, f"{verdict.reason}; it has no value for {absent}")
        return verdict
    assert isinstance(model.space, MeasureSpace) and not isinstance(model.decision, Differential)
    lacking = np.array(model.space.labels)[np.isnan(values) & model.decision.needs]
    if not len(lacking):
        return Verdict()
    if derived_from:
        return Verdict("flagged", f"imputed for it: {listing(lacking)}")
    return Verdict("declined", f"it lacks what the model needs: {listing(lacking)}")


def _interpret(
    model: Model, measured: pd.DataFrame, held_out: pd.DataFrame, facts: pd.DataFrame
) -> pd.DataFrame:
    results = measured.copy()

    def prefer_held_out(column: str, values: "pd.Series | float") -> None:
        results[column] = values
        if column in held_out:
            results.loc[held_out.index, column] = held_out[column]

    if isinstance(model.decision, Differential):
        for column in measured:
            prefer_held_out(column, measured[column])
        chances = results[[f"probability_{group}" for group in model.groups]].to_numpy()
        names = np.array([*model.groups, INDETERMINATE])
        results["decision"] = names[decide(chances, model.decision.threshold)]
        return results

    reference = model.reference
    assert reference is not None
    prefer_held_out("score_held_out", np.nan)
    fair = results["score_held_out"].fillna(results["score"])
    basis = fair if reference.held_out else results["score"]
    prefer_held_out("z", (basis - reference.mean) / (reference.sd or np.nan))
    results["z_lower"], results["z_upper"] = z_interval(results["z"].to_numpy(), reference.count)
    if model.probability is not None:
        log_odds = model.probability.slope * results["score"] + model.probability.intercept
        prefer_held_out("probability", expit(log_odds))
    if model.adjustment is not None:
        adjusted = adjusted_z(model.adjustment, basis.to_numpy(), facts)
        results["z_adjusted"], results["z_adjusted_limit"] = adjusted
    last = [c for c in ("score_positive", "score_negative", "global_mean") if c in results]
    return results[[*results.columns.drop(last), *last]]


def signatures(model: Model, data: Measurements, measured: pd.DataFrame) -> Floats:
    """Two numbers that tell a scan from any other, at any scale and in any orientation."""
    if model.checks is not None:
        return measured[["residual_rms", "profile_correlation"]].to_numpy()
    assert model.imputation is not None
    relative = np.nan_to_num(data.values / np.where(model.imputation == 0, 1, model.imputation) - 1)
    angle = np.arange(data.space.size)
    return relative @ np.column_stack([np.cos(angle), np.sin(angle)])


def same_scans(these: Floats, those: Floats) -> Bools:
    close = np.isclose(these[:, None], those[None], rtol=_SAME_SCAN, atol=0)
    return close[..., 0] & close[..., 1]


def known_scans(
    model: Model, data: Measurements, scores: pd.DataFrame, held_out: pd.DataFrame
) -> KnownScans | None:
    """None if there are so few distinct values that a stranger could have the same ones."""
    if model.checks is None:
        distinct = pd.DataFrame(data.values[held_out.index]).nunique()
        if (2 * distinct > len(held_out)).sum() < _FEWEST_TELLING_COLUMNS:
            return None
    usable = held_out[(scores.loc[held_out.index, "status"] != "declined").to_numpy()]
    marks = signatures(model, data, scores)[usable.index]
    order = np.argsort(marks[:, 0])
    results = usable.drop(columns="deriving")
    return KnownScans(
        columns=tuple(results.columns),
        signatures=marks[order],
        results=results.to_numpy()[order],
        deriving=usable["deriving"].to_numpy()[order],
    )


def _recognise(known: KnownScans | None, marks: Floats) -> pd.DataFrame:
    if known is None:
        return pd.DataFrame({"deriving": np.zeros(0, dtype=bool)})
    same = same_scans(marks, known.signatures)
    rows = np.flatnonzero(same.any(axis=1))
    matches = same[rows].argmax(axis=1)
    found = pd.DataFrame(known.results[matches], index=rows, columns=list(known.columns))
    return found.assign(deriving=known.deriving[matches])

"""The paper's validation: each model is fitted to random subsamples, and judged on the rest."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, stdtrit

from bidsssm.estimators.statistics import auc
from bidsssm.estimators.tabular.models import learn_scaling
from bidsssm.estimators.tabular.sparse_logistic import log_odds
from bidsssm.estimators.types import Floats, Ints
from bidsssm.validation.blocks import Loop, LoopResults
from bidsssm.validation.performance import roc_curve
from bidsssm.validation.task import Task

THRESHOLDS = np.arange(1, 50) / 50


@dataclass(frozen=True)
class SplitResults:
    scans: pd.DataFrame  # each model's probability for each scan that a split leaves out
    areas: pd.DataFrame  # a row for each split, and a column for each model
    thresholds: pd.DataFrame
    curves: dict[str, tuple[Floats, Floats, float]]


def on_all_components(task: Task, count: int) -> Task:
    """The paper takes its principal components from all scans, before it splits them."""
    known = task.rows[task.target.train]
    scaling = learn_scaling(known)
    axes = np.linalg.svd(scaling.apply(known), full_matrices=False).Vh[:count]
    return replace(task, rows=scaling.apply(task.rows) @ axes.T)


def split_loop(tasks: dict[str, Task], samples: list[Ints]) -> Loop[pd.DataFrame]:
    return Loop("random splits", partial(_one_split, tasks), samples)


def _one_split(tasks: dict[str, Task], train: Ints) -> pd.DataFrame:
    """The probabilities are at the subsample's own share of patients, as the paper's are."""
    target = next(iter(tasks.values())).target
    test = np.setdiff1d(target.train, train)
    frame = pd.DataFrame({"participant_id": target.participants[test], "case": target.values[test]})
    for name, task in tasks.items():
        logits = task.procedure(train)(target.values, train, test).test
        frame[name] = expit(logits + log_odds(target.values[train]))
    return frame


def split_results(loop: Loop[pd.DataFrame], results: LoopResults) -> SplitResults | None:
    splits = [split for split in results.successes(loop) if split["case"].nunique() == 2]
    if len(splits) < 2:
        return None
    models = list(splits[0].columns[2:])
    areas = pd.DataFrame(
        [auc(split[models].to_numpy().T, split["case"].to_numpy() == 1) for split in splits],
        columns=models,
    )
    numbered = pd.concat(dict(enumerate(splits, start=1)), names=["split"]).reset_index("split")
    return SplitResults(
        scans=numbered,
        areas=areas,
        thresholds=pd.concat(_by_threshold(name, splits) for name in models),
        curves={name: _mean_curve(name, splits, areas[name].mean()) for name in models},
    )


def _mean_curve(name: str, splits: list[pd.DataFrame], area: float) -> tuple[Floats, Floats, float]:
    curves = [
        roc_curve(split[name].to_numpy()[np.newaxis], split["case"].to_numpy() == 1)
        for split in splits
    ]
    false_positives = np.linspace(0, 1, 201)
    hits = np.mean([np.interp(false_positives, x, y) for x, y, _ in curves], axis=0)
    return np.append(0, false_positives), np.append(0, hits), area


def _by_threshold(name: str, splits: list[pd.DataFrame]) -> pd.DataFrame:
    """Each rate's mean over the splits, with the 95% interval of that mean."""
    rates = []
    for split in splits:
        case = split["case"].to_numpy() == 1
        is_right = (split[name].to_numpy()[:, np.newaxis] > THRESHOLDS) == case[:, np.newaxis]
        rates.append([is_right[case].mean(0), is_right[~case].mean(0), 1 - is_right.mean(0)])
    means = np.mean(rates, axis=0)
    errors = np.std(rates, axis=0, ddof=1) / np.sqrt(len(splits))
    margins = stdtrit(len(splits) - 1, 0.975) * errors
    frame = pd.DataFrame({"model": name, "threshold": THRESHOLDS})
    for at, measure in enumerate(("sensitivity", "specificity", "error")):
        frame[measure] = means[at]
        frame[f"{measure}_lower"] = means[at] - margins[at]
        frame[f"{measure}_upper"] = means[at] + margins[at]
    return frame

"""From a score to a probability."""

import numpy as np
from scipy.special import expit

from bidsssm.estimators.arrays import AnyArray, Floats


def fit_calibration(scores: Floats, labels: AnyArray) -> tuple[float, float]:
    """Slope and intercept of the log-odds of being a case, under equal priors.

    Platt scaling with each group given half the weight. His softened targets keep the slope
    finite when the groups separate. Scores that point the wrong way get a slope of zero, so a
    higher score never means a lower probability.
    """
    case = np.asarray(labels, dtype=bool)
    if np.ptp(scores) == 0 or scores[case].mean() <= scores[~case].mean():
        return 0.0, 0.0
    n_cases, n_controls = case.sum(), (~case).sum()
    weight = np.where(case, 0.5 / n_cases, 0.5 / n_controls)
    doubt = 1 / (2 / (1 / n_cases + 1 / n_controls) + 2)
    target = np.where(case, 1 - doubt, doubt)
    centre, spread = weight @ scores, scores.std()
    design = np.column_stack([(scores - centre) / spread, np.ones(len(scores))])
    coefficients = np.zeros(2)
    for _ in range(100):
        probability = expit(design @ coefficients)
        curvature = (design.T * (weight * probability * (1 - probability))) @ design
        step = np.linalg.solve(curvature, design.T @ (weight * (target - probability)))
        coefficients += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-10:
            break
    slope = coefficients[0] / spread
    return float(slope), float(coefficients[1] - slope * centre)

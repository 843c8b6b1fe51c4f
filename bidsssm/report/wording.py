"""Numbers in sentences."""

import math
from collections.abc import Iterable

from bidsssm.derivation.settings import EVERYONE
from bidsssm.estimators.statistics import Estimate

_NARROW = 0.01
_ROUNDING = 1e-12
CLASSIFIER_NAMES = {
    "pca-lr": "elastic-net logistic regression on the principal components",
    "pca-svm": "a linear SVM on the leading principal components",
    "svm": "a linear SVM",
}


def p_text(p: float) -> str:
    if math.isnan(p):
        return "p is undefined"
    if p < 0.0005:
        return f"p = {p:.1e}"
    return f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def p_cell(p: float) -> str:
    """As a table has it."""
    if math.isnan(p):
        return "–"
    return f"{p:.1e}" if p < 0.0005 else f"{p:.3f}"


def chance_text(probability: float) -> str:
    """Never 0% or 100%, which would claim certainty."""
    if probability > 0.99:
        return "over 99%"
    return "under 1%" if probability < 0.01 else f"{probability:.0%}"


def with_interval(value: float, interval: Iterable[float]) -> str:
    """With two decimals, or with as many as it takes to show a narrow interval."""
    lower, upper = interval
    width = upper - lower
    is_narrow = _ROUNDING < width < _NARROW
    form = f"z.{1 - math.floor(math.log10(width)) if is_narrow else 2}f"
    return f"{value:{form}} ({lower:{form}} to {upper:{form}})"


def difference_text(difference: Estimate) -> str:
    """With enough digits to show which side of zero each end of the interval is on."""
    if math.isnan(difference.lower):
        return f"{difference.value:+.3f}"
    nearest = min(abs(difference.lower), abs(difference.upper)) or 1
    digits = min(6, max(3, -math.floor(math.log10(nearest))))
    form = f"+.{digits}f"
    return f"{difference.value:{form}} ({difference.lower:{form}} to {difference.upper:{form}})"


def joined(items: Iterable[object]) -> str:
    """As in "a, b and c"."""
    *first, last = list(map(str, items)) or [""]
    return f"{', '.join(first)} and {last}" if first else last


def capitalised(text: str) -> str:
    """The rest of it keeps its capitals."""
    return text[:1].upper() + text[1:]


def signed(value: float | None, unit: str = "", digits: int = 0) -> str | None:
    """With a plus or a true minus sign, unless it rounds to zero. None if there is no value."""
    if value is None or math.isnan(value):
        return None
    text = f"{value:+.{digits}f}" if round(value, digits) else f"{0:.{digits}f}"
    return text.replace("-", "−") + unit


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def so_many(number: int, label: str) -> str:
    """A numeric code is quoted, since "3 0" reads as one number."""
    label = "people" if label == EVERYONE else label
    return f"{number} '{label}'" if label[:1].isdigit() else f"{number} {label}"


def permutation_text(p: float, permutations: int) -> str:
    least = ", the smallest p possible" if math.isclose(p, 1 / (permutations + 1)) else ""
    return f"{p_text(p)} in {counted(permutations, 'permutation')}{least}"


def class_priors_text(groups: tuple[str, ...], prevalence: tuple[float, ...] | None) -> str:
    if prevalence is None:
        return "equal priors"
    return "prevalences of " + joined(
        f"{100 * p:.3g}% {g}" for p, g in zip(prevalence, groups, strict=True)
    )


def prior_text(prevalence: float | None) -> str:
    return "equal priors" if prevalence is None else f"a prevalence of {100 * prevalence:g}%"

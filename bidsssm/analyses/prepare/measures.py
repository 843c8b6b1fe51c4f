"""What the classifiers of mixed measures share: which columns are usable, and which are suspect."""

from typing import ClassVar

import numpy as np
import pandas as pd

from bidsssm.analyses.settings import Context, Nested, Share, TwoGroups
from bidsssm.analyses.tell.wording import counted
from bidsssm.core.blocks import Section, Table
from bidsssm.core.cohort import Cohort, Measurements, scan_names
from bidsssm.core.decisions import Linear, Rbf
from bidsssm.core.errors import listing
from bidsssm.core.model import Model, Spread
from bidsssm.core.result import Account
from bidsssm.core.spaces import MeasureSpace
from bidsssm.estimators.arrays import AnyArray, Floats
from bidsssm.estimators.tabular.models import (
    LinearModel,
    RadialModel,
    learn_scaling,
    require_variation,
)
from bidsssm.estimators.tabular.univariate import univariate_tests

_WILD_SDS, _FEWEST_FOR_WILD = 15, 10


class MeasureSettings(Nested, TwoGroups):
    smallest_group: ClassVar[int] = 4
    combines_features: ClassVar[bool] = True
    takes_voxels: ClassVar[bool] = False

    prevalence: Share | None = None


def labels_of(data: Measurements) -> AnyArray:
    assert isinstance(data.space, MeasureSpace)
    return np.array(data.space.labels)


def usable_columns(cohort: Cohort, everything: Measurements) -> tuple[Measurements, Account]:
    values, names = everything.values[cohort.deriving], labels_of(everything)
    require_variation(values)
    kept = np.isin(np.arange(len(names)), learn_scaling(values).columns)
    missing, case = np.isnan(values), cohort.labels[cohort.deriving] == 1
    empty = missing.all(axis=0)
    tests = univariate_tests(values, case.astype(int), cohort.participants[cohort.deriving])
    one_sided = kept & (missing[case].all(axis=0) | missing[~case].all(axis=0))
    leak = "Check that it does not define the diagnosis; if it does, leave it out."
    warnings = [
        f"{words}: {listing(names[which])}.{advice}"
        for which, words, advice in (
            (
                tests.separates,
                "A likely leak: on its own this separates the groups perfectly",
                f" {leak}",
            ),
            (one_sided, "A likely leak: this is missing for the whole of one group", f" {leak}"),
            (empty, "Dropped as empty", ""),
            (~kept & ~empty, "Dropped as constant", ""),
        )
        if which.any()
    ]
    warnings += _wild_values(
        values[:, kept], names[kept], scan_names(cohort.scans[cohort.deriving])
    )
    frame = pd.DataFrame({"feature": names, "missing_in_cases": missing[case].sum(axis=0)})
    frame["missing_in_controls"] = missing[~case].sum(axis=0)
    frame = frame[kept & missing.any(axis=0)]
    frame = frame.iloc[np.argsort(-missing.sum(axis=0)[frame.index], kind="stable")]
    cells = counted(int(missing[:, kept].sum()), "missing cell")
    description = f"{cells} of the derivation were imputed by the mean of each training fold."
    account = Account(
        warnings=warnings + [description] * bool(len(frame)),
        sections=[
            Section("Missing values", [Table("missing", "Missing cells", description, frame, 10)])
        ]
        * bool(len(frame)),
        methods=[
            f"The {counted(int(kept.sum()), 'candidate feature')} were standardised"
            + f", and {cells} imputed by the mean," * bool(len(frame))
            + " within each training fold."
        ],
    )
    return everything.within(everything.space.subset(kept)), account


def _wild_values(values: Floats, names: AnyArray, scans: list[str]) -> list[str]:
    """A slip of the unit or the keyboard leaves one value very far from all the others."""
    wild = []
    for name, column in zip(names, values.T, strict=True):
        at = int(np.nanargmax(np.abs(column - np.nanmedian(column))))
        others = np.delete(column, at)
        others = others[~np.isnan(others)]
        if len(set(others)) >= _FEWEST_FOR_WILD and (
            abs(column[at] - others.mean()) > _WILD_SDS * others.std()
        ):
            wild.append(f"{name} of {scans[at]} ({column[at]:g})")
    words = f"Over {_WILD_SDS} SDs from everyone else's, so check for a slip: {listing(wild, 6)}."
    return [words] * bool(wild)


def draft_model(
    method: str,
    variant: str,
    fitted: LinearModel | RadialModel,
    cohort: Cohort,
    data: Measurements,
    context: Context,
) -> Model:
    """The fit, as a function of all columns in their own order and units."""
    values = data.values[cohort.deriving]
    scaling, means = fitted.scaling, np.nanmean(values, axis=0)
    decision: Linear | Rbf
    if isinstance(fitted, LinearModel):
        weights = np.zeros(data.space.size)
        weights[scaling.columns] = fitted.coefficients / scaling.scales
        decision = Linear(profile=means, weights=weights, intercept=fitted.intercept)
    else:
        order = np.argsort(scaling.columns)
        decision = Rbf(
            needs=np.isin(np.arange(data.space.size), scaling.columns),
            means=scaling.means[order],
            scales=scaling.scales[order],
            support=fitted.support_vectors[:, order],
            dual=fitted.dual_coefficients,
            gamma=fitted.gamma,
            intercept=fitted.intercept,
        )
    return Model(
        name=context.name,
        method=method,
        variant=variant,
        groups=cohort.groups,
        recipes=cohort.recipes,
        space=data.space,
        decision=decision,
        imputation=means,
        spread=Spread(
            lowest=np.nanmin(values, axis=0),
            highest=np.nanmax(values, axis=0),
            sd=np.nanstd(values, axis=0),
        ),
    )

"""SSM/PCA patterns of voxels or regions."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import ExitCode, refusal
from bidsssm.core.records import Keyword
from bidsssm.estimators.gram import Baseline
from bidsssm.estimators.ssm.fitting import PcaGroup, Rule, RuleName, SingleComponent, Ssm, SsmFit
from bidsssm.estimators.statistics import auc, group_p, pearson
from bidsssm.estimators.types import Floats, Ints
from bidsssm.methods.components import LeadingComponents, leading_components
from bidsssm.methods.conclusion import Result, conclude
from bidsssm.methods.fit import Fit
from bidsssm.methods.patterns import Prepared, fit_profile, prepare
from bidsssm.methods.selection import choose_columns, region_columns
from bidsssm.methods.settings import (
    Bootstraps,
    Context,
    Masked,
    PcNumbers,
    Permutations,
    Region,
    TwoGroupSettings,
    Validated,
)
from bidsssm.methods.stability import Stability, differences_of, influence_loop, stability_of
from bidsssm.model.privacy import FEWEST_PEOPLE
from bidsssm.model.stages import Probability, Transform
from bidsssm.validation.change import two_groups
from bidsssm.validation.loops import bootstrap, validate
from bidsssm.validation.performance import APPARENT, PROSPECTIVE
from bidsssm.validation.targets import Target, TwoGroups
from bidsssm.validation.task import Task
from bidsssm.validation.work import in_this_process

if TYPE_CHECKING:
    from bidsssm.methods.sensitivity import Sensitivity

CEREBELLUM = ("*cerebellum*",)


class SsmSettings(Masked, Validated, TwoGroupSettings):
    needs_both_groups: ClassVar[bool] = False

    components: Keyword[RuleName] | PcNumbers = "variance"
    pca_on: Keyword[PcaGroup] = "both"
    log: bool = True
    scaling: Keyword[Baseline] = "none"
    centring: Keyword[Baseline] = "global"
    reference_region: Region = CEREBELLUM
    z_reference: Keyword[Literal["held-out", "derivation"]] = "held-out"
    bootstraps: Bootstraps = 1000
    permutations: Permutations = 1000
    sensitivity: bool = False

    @property
    def uses_reference(self) -> bool:
        return "reference" in (self.scaling, self.centring)

    @property
    def rule(self) -> Rule:
        """One group alone has no difference to select by, so it takes PC1 unless told."""
        alone = len(self.groups()) == 1
        return (1,) if alone and isinstance(self.components, str) else self.components

    @property
    def can_be_pooled(self) -> bool:
        """Into the difference of the groups' means, in which everyone weighs the same."""
        is_chosen_by_rule = isinstance(self.rule, str) and self.rule != "difference"
        return is_chosen_by_rule and self.pca_on == "both"

    @property
    def takes_signed_values(self) -> bool:
        return not self.log and self.scaling == "none"

    def fewest_people(self) -> list[int]:
        """The model stores the mean profile of those who are decomposed."""
        if len(self.groups()) == 1:
            return [FEWEST_PEOPLE]
        return [
            FEWEST_PEOPLE if self.pca_on == g else self.smallest_group for g in ("control", "case")
        ]

    def regions(self) -> list[str | tuple[str, ...]]:
        asked = self.uses_reference or self.reference_region != CEREBELLUM
        return [*super().regions(), self.reference_region] if asked else super().regions()

    def idle(self) -> dict[str, str]:
        idle = {"permutations": "with one group alone"} if len(self.groups()) == 1 else {}
        if not (self.uses_reference or self.sensitivity):
            idle["reference_region"] = 'unless `scaling` or `centring` is "reference"'
        return idle

    @model_validator(mode="after")
    def _possible_for_one_group(self) -> Self:
        if len(self.groups()) == 2:
            return self
        one_number = not isinstance(self.components, str) and len(self.components) == 1
        if not one_number and self.components != "variance":
            raise ValueError("with one group alone, `components` is a single PC number")
        if self.sensitivity or self.pca_on != "both":
            raise ValueError("`sensitivity` and `pca_on` need both `case` and `control`")
        return self


def ssm_transform(settings: SsmSettings, cohort: Cohort, data: Measurements) -> Transform:
    reference = None
    if settings.uses_reference:
        reference = region_columns(settings.reference_region, cohort, data)
        if not reference.any():
            remedy = "Choose another region, or widen the mask."
            raise refusal("reference_region", "lies outside the mask", remedy, ExitCode.USAGE)
    return Transform(
        log=settings.log, scaling=settings.scaling, centring=settings.centring, reference=reference
    )


def ssm_task(settings: SsmSettings, prepared: Prepared, seed: int) -> Task:
    target, rule, share = prepared.target, settings.rule, prepared.compact.share
    if not isinstance(target, TwoGroups):
        like = np.zeros(target.rows.max() + 1)
        like[target.rows] = (
            SingleComponent(prepared.compact.rows, rule).fit(target.values, target.train).scores[0]
        )
        return prepared.task(
            lambda task: SingleComponent(task.rows, rule, like=like[task.target.rows]), seed=seed
        )
    paired = target.within_person and settings.pca_on == "both"
    return prepared.task(
        lambda task: Ssm(task.rows, rule, settings.pca_on, share, paired),
        seed=seed,
        centres_people=paired,
    )


@dataclass(frozen=True)
class SsmDetails:
    components: pd.DataFrame  # each one's variance, weight and, with two groups, p
    candidates: int  # that the rule could choose from
    fell_back: bool  # none qualified, so the best was taken
    separated: bool  # the weights are Firth's
    in_sample_p: float | None
    stability: Stability | None
    is_pooled: bool = False  # the rule's own pattern would have shown one person
    # These need to know which scans the model declines.
    sensitivity: "Sensitivity | None" = None
    leading: LeadingComponents | None = None
    halves: pd.DataFrame = field(default_factory=pd.DataFrame)
    subgroups: pd.DataFrame = field(default_factory=pd.DataFrame)


def derive(
    settings: SsmSettings, cohort: Cohort, everything: Measurements, context: Context
) -> Result[SsmDetails]:
    data, selection = choose_columns(settings, cohort, everything)
    target = two_groups(cohort) if len(cohort.groups) == 2 else Target.of(cohort)
    stage = fit_profile(cohort, data, ssm_transform(settings, cohort, data))
    prepared = prepare(cohort, data, stage, target=target, cleaning=settings.cleaning())
    task, plan = ssm_task(settings, prepared, context.seed), settings.plan(context)
    if not isinstance(target, TwoGroups):
        plan = replace(plan, permutations=0, shared=False)
    ssm: Ssm = prepared.whole(task)
    whole = ssm.fit(target.values, target.train)
    pattern = prepared.pattern(whole.weights, whole.rows)

    def refit(rows: Ints) -> Floats:
        return ssm.fit(target.values, rows).weights

    resamples = bootstrap(refit, target, settings.bootstraps, context.seed)
    influence = influence_loop(refit, task, "pattern")
    validation = validate(task, plan, resamples, influence)
    # The fit saw a paired design's scans less each person's mean, and a score is of the scan
    # itself.
    in_sample = (
        prepared.compact.rows - prepared.compact.rows[whole.rows].mean(axis=0)
    ) @ whole.weights
    scores = in_sample[target.fitted]
    operating_point: tuple[float | None, Probability | None] = (None, None)
    in_sample_p = None
    if isinstance(target, TwoGroups):
        operating_point = target.operating_point(scores, target.train)
        in_sample_p = float(
            group_p(scores[:, None], target.case, target.participants[target.fitted])[0]
        )
    details = SsmDetails(
        components=_components(whole, target, prepared.compact.share),
        candidates=whole.combination.weights.shape[1],
        fell_back=bool(whole.combination.fell_back[0]),
        separated=bool(whole.combination.separated[0]),
        in_sample_p=in_sample_p,
        stability=stability_of(pattern.weights, resamples, prepared),
    )
    fit = Fit(
        cohort=cohort,
        data=data,
        selection=selection,
        preparation=prepared.stage,
        decision=pattern,
        target=target,
        validation=validation,
        correction=prepared.correction,
        ingredients=prepared.ingredients(whole.rows),
        differences=differences_of(prepared.residuals, target, context.seed)
        if len(cohort.groups) == 2
        else None,
        influence=influence.successes,
        details=details,
        operating_point=operating_point,
        in_sample_scores=in_sample if settings.z_reference == "derivation" else None,
    )
    result = conclude(fit, settings, context)
    if not result.model.is_safe_to_send and settings.can_be_pooled:
        pooled = settings.model_copy(update={"components": "difference"})
        safer = derive(pooled, cohort, everything, replace(context, spread=in_this_process))
        if safer.model.is_safe_to_send:
            details = replace(safer.details, is_pooled=True)
            return replace(safer, fit=replace(safer.fit, details=details))
    new = cohort.independent & result.scores["score"].notna().to_numpy()
    details = replace(
        details,
        leading=leading_components(whole, prepared, cohort, new),
        halves=_halves(cohort, result.scores),
        subgroups=_subgroups(cohort, result.scores),
    )
    if settings.sensitivity:
        from bidsssm.methods.sensitivity import sensitivity_of

        variants = sensitivity_of(
            settings, cohort, everything, main=prepared, new=new, seed=context.seed
        )
        details = replace(details, sensitivity=variants)
    return replace(result, fit=replace(fit, details=details))


def _subgroups(cohort: Cohort, scores: pd.DataFrame) -> pd.DataFrame:
    """z and the global mean under each label of the group column, one scan a person."""
    frame = scores.assign(is_control=cohort.labels == 0).dropna(subset=["group", "z"])
    frame, rows = frame[frame["role"] != "copy"].drop_duplicates(["participant_id", "group"]), []
    for label, own in sorted(
        frame.groupby("group", sort=False), key=lambda pair: not pair[1]["is_control"].any()
    ):
        row = {"label": label, "people": len(own)}
        both = pd.concat([own, frame[frame["is_control"] & (frame["group"] != label)]])
        for name in ("z", "global_mean"):
            row |= {name: own[name].mean(), f"{name}_sd": own[name].std()}
        if min(len(own), len(both) - len(own)) > 1 and not own["is_control"].any():
            is_own = np.arange(len(both)) < len(own)
            row["global_mean_p"] = group_p(
                both[["global_mean"]].to_numpy(), is_own, both["participant_id"].to_numpy(dtype=str)
            )[0]
        rows.append(row)
    return pd.DataFrame(rows)


def _components(fit: SsmFit, target: Target, held: float) -> pd.DataFrame:
    share = 100 * held * fit.components.eigenvalues / fit.components.eigenvalues.sum()
    weights = np.pad(fit.combination.weights[0], (0, len(share) - fit.combination.weights.shape[1]))
    frame = pd.DataFrame({"component": np.arange(len(share)) + 1, "variance_percent": share})
    frame["cumulative_percent"] = share.cumsum()
    if isinstance(target, TwoGroups):
        scores, case = fit.components.scores[target.fitted], target.case
        frame["p"] = group_p(scores, case, target.participants[target.fitted])
        # Signed so that cases score higher on every component, as on the pattern.
        weights *= np.where(scores[case].mean(axis=0) < scores[~case].mean(axis=0), -1, 1)
    return frame.assign(weight=weights + 0.0, selected=weights != 0)


def _halves(cohort: Cohort, scores: pd.DataFrame) -> pd.DataFrame:
    """Whether each half of the pattern, and the global mean, tells the groups apart."""
    rows, measures = [], ["score", "score_positive", "score_negative", "global_mean"]
    others = cohort.independent & scores["score"].notna().to_numpy()
    for name, among in ((APPARENT, cohort.deriving), (PROSPECTIVE, others)):
        case, values = cohort.labels[among] == 1, scores.loc[among, measures].to_numpy()
        if min(case.sum(), (~case).sum()) < 2:
            continue
        tests = group_p(values, case, cohort.participants[among])
        for measure, column, p in zip(measures, values.T, tests, strict=True):
            row = {"set": name, "measure": measure, "mean_cases": column[case].mean()}
            row |= {"mean_controls": column[~case].mean(), "auc": float(auc(column, case)), "p": p}
            rows.append(row | {"r2_with_score": pearson(column, values[:, 0]).value ** 2})
    return pd.DataFrame(rows)

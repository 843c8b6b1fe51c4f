"""The parts of the report that only SSM has: its components, its halves and the global mean."""

import numpy as np
import pandas as pd

from bidsssm.analyses.assess.validation import Design
from bidsssm.analyses.methods.ssm.settings import SsmSettings, transform_text
from bidsssm.analyses.tell.wording import joined, p_text
from bidsssm.core.blocks import Block, Chart, Panel, Section, Table
from bidsssm.core.cohort import Cohort
from bidsssm.core.result import Account
from bidsssm.estimators.roc import auc
from bidsssm.estimators.ssm.component_rules import ALPHA, LEADING
from bidsssm.estimators.ssm.fitting import SsmFit
from bidsssm.estimators.statistics import group_p, is_paired, pearson, student_p

_PAPER_CRITERION = 0.001
_LEFT_OUT = ("left out",)
_RULES = {
    "variance": (
        "Of the components needed to reach 50% of the variance, those with p < 0.05 were kept"
    ),
    "best": "Of the first ten components, the one that best separated the groups was kept",
    "significant": "Of the first ten components, those with p < 0.05 were kept",
    "aic": "Of the first ten components, those chosen by forward selection on the AIC were kept",
    "scree": "The components before the elbow of the scree plot were kept",
    "shrinkage": "Every component was weighted by its group difference over the sum of its own "
    "and the first eigenvalue",
}


def components_account(settings: SsmSettings, design: Design, fit: SsmFit) -> Account:
    eigenvalues, two_groups = fit.components.eigenvalues, design.case.any()
    weights = np.zeros(len(eigenvalues))
    weights[: fit.combination.weights.shape[1]] = fit.combination.weights[0]
    share = 100 * eigenvalues / fit.components.total
    number = np.arange(1, len(share) + 1)
    frame = pd.DataFrame({"component": number, "variance_percent": share})
    frame["cumulative_percent"] = share.cumsum()
    summary, warnings = [], []
    if two_groups:
        scores = fit.components.scores[design.fitted]
        frame["p"] = student_p(scores, design.case)
        # Signed so that cases score higher on every component, as on the pattern.
        weights *= np.where(
            scores[design.case].mean(axis=0) < scores[~design.case].mean(axis=0), -1, 1
        )
    frame["weight"] = weights + 0.0
    frame["selected"] = weights != 0
    shrunk = settings.rule == "shrinkage"
    drawn = LEADING if shrunk else max(LEADING, int(number[weights != 0].max()))
    frame["leading"] = number <= drawn
    frame["use"] = np.where(weights != 0, "in the pattern", _LEFT_OUT[0])
    used = "every component" if shrunk else joined(f"PC{n}" for n in number[weights != 0])
    if two_groups:
        people = design.participants[design.fitted]
        p = float(group_p(fit.scores[0, design.fitted, None], design.case, people)[0])
        paired = ", paired" * is_paired(design.case, people)
        summary.append(
            f"The pattern is made of {used}"
            + f", with {share[weights != 0].sum():.1f}% of the variance" * (not shrunk)
            + f". In sample it {'meets' if p <= _PAPER_CRITERION else 'misses'} the published "
            f"criterion of p ≤ {_PAPER_CRITERION} ({p_text(p)}{paired}), which is a lenient test."
        )
    if fit.combination.fell_back[0]:
        warnings.append(_fallback(settings, frame, fit.combination.weights.shape[1], used))
    if fit.combination.separated[0]:
        warnings.append(
            "The components separate the groups completely, so their weights are Firth's."
        )

    description = (
        "Each component's share of the variance, Student's t-test between the groups in sample, "
        "and its weight in the pattern."
    )
    table = Table("components", "Components", description, frame, shown=0)
    leading: dict[str, object] = {"leading": True}
    panels = [
        Panel(
            "bars",
            table,
            "component",
            "variance_percent",
            "Component",
            "Variance (%)",
            "use",
            leading,
            muted=_LEFT_OUT,
        )
    ]
    if two_groups:
        line = {f"p = {ALPHA}": ALPHA}
        panels.append(
            Panel(
                "points",
                table,
                "component",
                "p",
                "Component",
                "p",
                "use",
                leading,
                y_lines=line,
                log_y=True,
                muted=_LEFT_OUT,
            )
        )
    caption = "The leading components." + " p is from Student's unpaired t-test, in sample." * bool(
        two_groups
    )
    section = Section(
        "Components", [Chart("Variance and group difference", caption, tuple(panels))]
    )
    return Account(summary, warnings, [section], _methods(settings, fit, used))


def _fallback(settings: SsmSettings, frame: pd.DataFrame, candidates: int, used: str) -> str:
    which = "its only candidate" if candidates == 1 else f"the best of its {candidates} candidates"
    text = f"No component met the rule '{settings.rule}', so {used}, {which}, was taken."
    later = frame["p"].iloc[candidates:LEADING]
    if later.min() < ALPHA / LEADING:
        text += (
            f" PC{later.idxmin() + 1}, which the rule does not consider, differs more between the "
            f'groups ({p_text(later.min())}). `components` = "best" would consider it, but a rule '
            "that is chosen after seeing the results makes the held-out figures optimistic."
        )
    return text


def _methods(settings: SsmSettings, fit: SsmFit, used: str) -> list[str]:
    whose = {"both": "", "case": " of the cases alone", "control": " of the controls alone"}
    rule = settings.rule
    choice = _RULES[rule] if isinstance(rule, str) else "The components were fixed beforehand"
    if fit.combination.fell_back[0]:
        choice += ", or the best of them if none was"
    if rule != "shrinkage":
        regression = (
            "Firth's logistic regression" if fit.combination.separated[0] else "logistic regression"
        )
        several = np.count_nonzero(fit.combination.weights) > 1
        choice += f" ({used})" + f" and combined by {regression}" * bool(several)
    return [
        f"{transform_text(settings)}; the group mean profile{whose[settings.pca_on]} was "
        "subtracted and the residuals were decomposed by PCA (“Scaled Subprofile Modeling of "
        "Resting State Imaging Data in Parkinson's Disease: Methodological Issues”).",
        f"{choice}. A score is a scan's residual profile times the unit-length pattern.",
    ]


def halves_account(cohort: Cohort, scores: pd.DataFrame) -> Account:
    """Whether each half of the pattern, and the global mean, tells the groups apart."""
    rows = []
    measures = ("score", "score_positive", "score_negative", "global_mean")
    scored = scores["score"].notna().to_numpy()
    for name, among in (
        ("apparent", cohort.deriving),
        ("prospective", cohort.independent & scored),
    ):
        case, values = cohort.labels[among] == 1, scores.loc[among, list(measures)].to_numpy()
        if min(case.sum(), (~case).sum()) < 2:
            continue
        tests = group_p(values, case, cohort.participants[among])
        for measure, column, p in zip(measures, values.T, tests, strict=True):
            row = {"set": name, "measure": measure, "mean_cases": column[case].mean()}
            row |= {"mean_controls": column[~case].mean(), "auc": float(auc(column, case)), "p": p}
            rows.append(row | {"r2_with_score": pearson(column, values[:, 0]).value ** 2})
    frame = scores[["participant_id", "session_id", "global_mean", "score"]].assign(
        group=np.array(cohort.groups)[cohort.labels], label=cohort.labels
    )
    frame = frame[cohort.deriving].sort_values("label", kind="stable").drop(columns="label")
    means = Table("globalmean", "Global mean", "Each derivation scan's mean in the mask.", frame, 0)
    wide = bool(frame["global_mean"].max() > 20 * frame["global_mean"].min())
    panels = (
        Panel("strip", means, "group", "global_mean", "", "Global mean", by="group", log_y=wide),
        Panel("points", means, "global_mean", "score", "Global mean", "Score", "group", log_x=wide),
    )
    description = (
        "Scores from the pattern's positive weights alone and from its negative ones, which sum "
        "to the score, and the global mean in the scans' own units. p is from a t-test, paired in "
        "a paired design."
    )
    caption = (
        "The derivation scans, in their own units. The score should not follow the global mean."
    )
    blocks: list[Block] = [
        Table("halves", "Halves and global mean", description, pd.DataFrame(rows))
    ] * bool(rows)
    blocks.append(Chart("Global mean", caption, panels))
    return Account(sections=[Section("Halves and global mean", blocks)])

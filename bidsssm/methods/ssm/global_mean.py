"""Whether a pattern is an artefact of the global mean: its two halves, and the subgroups."""

from typing import Any

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Cohort
from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.estimators.group_tests import one_way_anova
from bidsssm.estimators.statistics import auc, group_p, pearson
from bidsssm.report.parts import (
    Block,
    Chart,
    PointPanel,
    ReportPart,
    ResultTable,
    StripPanel,
    section_of,
)
from bidsssm.report.themes import CLINICAL, Theme
from bidsssm.report.wording import p_text
from bidsssm.validation.performance import APPARENT, PROSPECTIVE

_THEME = Theme(8, "The halves of the pattern, and the global mean")
_HALVES = {"score_positive": "Positive half", "score_negative": "Negative half"}
_MEASURES = ["score_published", *_HALVES, "global_mean"]


def global_mean_part(result: AnalysisResult[Any]) -> ReportPart:
    cohort = result.cohort
    halves = _halves(cohort, result.scores)
    frame = result.scores[["participant_id", "session_id", "global_mean", "score", *_HALVES]]
    frame = frame.assign(group=np.array(cohort.groups)[cohort.labels])
    frame = frame[cohort.deriving].iloc[np.argsort(cohort.labels[cohort.deriving], kind="stable")]
    description = "Each derivation scan's mean in the mask, and its scores."
    scans = ResultTable("globalmean", "Global mean", description, frame, 0)
    wide = bool(frame["global_mean"].max() > 20 * frame["global_mean"].min())

    def strip(measure: str, label: str, *, log_y: bool = False) -> StripPanel:
        note = _note(halves, measure)
        return StripPanel(scans, "group", measure, "", label, by="group", note=note, log_y=log_y)

    against_score = PointPanel(
        scans, "global_mean", "score", "Global mean", "Score", by="group", log_x=wide
    )
    panels = (strip("global_mean", "Global mean", log_y=wide), against_score)
    caption = (
        "The derivation scans, in their own units. The score should not follow the global mean."
    )
    blocks: list[Block] = [Chart("Global mean", caption, panels, theme=_THEME)]
    if len(halves):
        description = (
            "Scores from the pattern's positive weights alone and from its negative ones, which "
            "sum to the published score, and the global mean in the scans' own units. p is from a "
            "t-test, paired in a paired design."
        )
        caption = "Scores of the derivation scans from the weights of each sign alone."
        of_halves = tuple(strip(measure, label) for measure, label in _HALVES.items())
        blocks += [
            Chart("Halves of the pattern", caption, of_halves, theme=_THEME),
            ResultTable("halves", "Halves and global mean", description, halves),
        ]
    return section_of("Halves, global mean and subgroups", blocks + _subgroup_blocks(result))


def _note(halves: pd.DataFrame, measure: str) -> str:
    if halves.empty:
        return ""
    rows = halves[halves["measure"] == measure].head(4)
    names = rows["set"].replace(APPARENT, "in sample")
    return "; ".join(f"{name} {p_text(p)}" for name, p in zip(names, rows["p"], strict=True))


def _halves(cohort: Cohort, scores: pd.DataFrame) -> pd.DataFrame:
    """Whether each half of the pattern, and the global mean, tells the groups apart."""
    rows = []
    sets = {APPARENT: cohort.deriving, PROSPECTIVE: cohort.independent}
    if len(cohort.test_cohorts) > 1:
        sets |= cohort.test_cohorts
    for name, members in sets.items():
        among = members & scores["score"].notna().to_numpy()
        case = cohort.labels[among] == 1
        values = scores.loc[among, _MEASURES].to_numpy()
        if min(case.sum(), (~case).sum()) < 2:
            continue
        tests = group_p(values, case, cohort.participants[among])
        for measure, column, p in zip(_MEASURES, values.T, tests, strict=True):
            rows.append(
                {
                    "set": name,
                    "measure": measure.removesuffix("_published"),
                    "mean_cases": column[case].mean(),
                    "mean_controls": column[~case].mean(),
                    "auc": float(auc(column, case)),
                    "p": p,
                    "r2_with_score": pearson(column, values[:, 0]).value ** 2,
                }
            )
    return pd.DataFrame(rows)


def _subgroup_blocks(result: AnalysisResult[Any]) -> list[Block]:
    """z and the global mean under each label of the group column, one scan a person."""
    frame = result.scores.assign(is_control=result.cohort.labels == 0).dropna(subset=["group", "z"])
    frame = frame[frame["role"] != "copy"].drop_duplicates(["participant_id", "group"])
    frame = frame.sort_values("is_control", ascending=False, kind="stable")
    labels = _subgroups(frame)
    if len(labels) < 2:
        return []
    description = (
        "Every label of the group column, whether or not it derived: the mean and SD of z and of "
        "the global mean, and a t-test of that against the controls. The global mean can be "
        "compared only between scans in the same units."
    )
    table = ResultTable("subgroups", "Subgroups", description, labels)
    if len(labels) == 2:
        return [table]
    frame = frame[["participant_id", "session_id", "group", "z", "global_mean"]]
    scans = ResultTable("subgroupvalues", "Subgroups", "Each one's z and global mean.", frame, 0)
    panels = []
    for measure, name in (("z", "z"), ("global_mean", "Global mean")):
        note = ""
        if frame["participant_id"].is_unique:
            test = one_way_anova(frame[measure].to_numpy(), frame["group"].to_numpy(dtype=str))
            degrees = f"{test.between_degrees}, {test.within_degrees}"
            note = f"One-way ANOVA: F({degrees}) = {test.f:.2f}, {p_text(test.p)}"
        panels.append(StripPanel(scans, "group", measure, "", name, by="group", note=note))
    caption = "Each point is a person; bars are medians."
    return [table, Chart("Subgroups", caption, tuple(panels), theme=CLINICAL)]


def _subgroups(frame: pd.DataFrame) -> pd.DataFrame:
    rows = []
    controls = frame[frame["is_control"]]
    for label, members in frame.groupby("group", sort=False):
        row = {"label": label, "people": len(members)}
        for name in ("z", "global_mean"):
            row |= {name: members[name].mean(), f"{name}_sd": members[name].std()}
        if not members["is_control"].any() and min(len(members), len(controls)) > 1:
            both = pd.concat([members, controls])
            is_member = np.arange(len(both)) < len(members)
            people = both["participant_id"].to_numpy(dtype=str)
            row["global_mean_p"] = group_p(both[["global_mean"]].to_numpy(), is_member, people)[0]
        rows.append(row)
    return pd.DataFrame(rows)

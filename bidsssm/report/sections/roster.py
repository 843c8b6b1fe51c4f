"""Who is in an analysis, as the log says it."""

from collections import defaultdict

import numpy as np

from bidsssm.core.cohort import Cohort, scan_names
from bidsssm.core.errors import listing
from bidsssm.report.log_lines import LogLine
from bidsssm.report.sections.by_site import sites_line
from bidsssm.report.wording import so_many


def roster_lines(name: str, cohort: Cohort, *, whole: bool = False) -> list[LogLine]:
    """Who is in an analysis. The `whole` roster names everyone."""
    deriving = cohort.scans[cohort.deriving]
    people = deriving.drop_duplicates(["person", "label"])
    sizes = np.bincount(people["label"], minlength=len(cohort.groups))
    groups = ", ".join(map(so_many, sizes, cohort.groups))
    what = f"the z of {cohort.tested} in" if cohort.tested else "derived from"
    texts = [f"{name}: {what} {groups}; {(~cohort.deriving).sum()} more scans to score"]
    if cohort.sites.told_by:
        texts.append(f"  {sites_line(cohort.sites)}")
    if cohort.family_column:
        texts.append(
            f"  {deriving['family'].nunique()} families are told apart by {cohort.family_column}. "
            "Set `family_column` to choose another column, or to false for none."
        )
    if whole:
        for (role, group), scans in cohort.scans.groupby(["role", cohort.group_names]):
            texts.append(f"  {role}, {group}: {', '.join(scan_names(scans))}")
        texts += [f"  Note: {note}" for note in cohort.notes]
    lines = [LogLine(text) for text in texts]
    left_out_for = defaultdict(list)
    for who, why in cohort.left_out.items():
        left_out_for[why].append(who)
    for why, names in left_out_for.items():
        shown = listing(names, len(names) if whole else 12)
        lines.append(LogLine(f"  Left out ({why}): {shown}", is_warning=True))
    return lines

"""The figures and tables of a manuscript that several methods contribute to."""

from typing import NamedTuple


class Theme(NamedTuple):
    """The pictures of one theme are the panels of one figure. Lower ranks come first."""

    rank: float
    title: str


PATTERN = Theme(1, "The pattern")
PERFORMANCE = Theme(2, "Scores and performance")
FEATURES = Theme(3, "The selected features")
REGIONS = Theme(4, "Regions that differ between the groups")
OTHER_MODELS = Theme(5, "Comparison with other models")
COMPONENTS = Theme(6, "Principal components")
STABILITY = Theme(7, "Stability of the pattern, and where the data differ")
CLINICAL = Theme(9, "Scores against other measures")
CALIBRATION = Theme(10, "Calibration")
PARTICIPANTS = Theme(11, "Participants")  # it comes first, if there is room for it
CHANCE = Theme(12, "The permutation test")

# The ranks of tables.
TABLE_OF_PEOPLE = 1
TABLE_OF_PERFORMANCE = 2
TABLE_AS_PUBLISHED = 3
TABLE_OF_COHORTS = 4
TABLE_OF_A_METHOD = 5
TABLE_OF_DETAILS = 6

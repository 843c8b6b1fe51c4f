"""All that scoring a new person needs. It holds no path and no participant identifier."""

from pydantic import Field

from bidsssm import __version__
from bidsssm.core.decisions import Differential, Linear, Rbf, Transform
from bidsssm.core.features import Recipe
from bidsssm.core.frozen import Array, Record
from bidsssm.core.spaces import MeasureSpace, VoxelSpace

FORMAT_VERSION = 1
NAME_PATTERN = r"^[0-9a-zA-Z+]{1,64}$"

Interval = tuple[float, float]


class Discrimination(Record):
    auc: float = Field(alias="AUC")
    auc_interval: Interval = Field(alias="AUCInterval")
    sensitivity: float
    sensitivity_interval: Interval
    specificity: float
    specificity_interval: Interval
    accuracy: float
    cases: int
    controls: int
    permutation_p: float | None = None
    per_class: dict[str, dict[str, float | None]] | None = None


class Performance(Record):
    apparent: Discrimination | None = None
    held_out: Discrimination | None = None
    prospective: Discrimination | None = None


class Checks(Record):
    """What the derivation scans looked like: the medians, and the profiles to compare with."""

    typical: Array
    rms: float
    correlation: float | None
    global_means: tuple[float, float, float]  # lowest, median and highest
    probe_points: Array | None = None
    probe_typical: Array | None = None
    coverage: Array | None = None


class Spread(Record):
    """Each measure's range and SD in the derivation."""

    lowest: Array
    highest: Array
    sd: Array


class Reference(Record):
    """The controls that z refers to, and each group's 5, 25, 50, 75 and 95% quantiles of z."""

    site: str
    count: int = Field(ge=2)
    mean: float
    sd: float | None = Field(gt=0)  # none if they all score the same, and then there is no z
    held_out: bool
    normal_limit: float
    quantiles: dict[str, tuple[float, ...]]
    mean_values: Array | None = None  # the controls' mean prepared values


class Probability(Record):
    """log-odds = slope * score + intercept, under the stated share of cases."""

    slope: float
    intercept: float
    prevalence: float | None = None


class Adjustment(Record):
    """The controls' regression of the score on covariates, which are numbers or have levels."""

    levels: dict[str, tuple[str, ...]]
    ranges: dict[str, Interval]
    coefficients: Array
    inverse_gram: Array
    sd: float = Field(gt=0)
    degrees: int


class KnownScans(Record):
    """Held-out results of the derivation's scans, found again by signatures of their values."""

    columns: tuple[str, ...]
    signatures: Array
    results: Array
    deriving: Array


class Origin(Record):
    name: str
    method: str
    checksum: str
    site: str | None = None
    space: str | None = None


class Model(Record):
    format_version: int = FORMAT_VERSION
    software_version: str = __version__
    name: str = Field(pattern=NAME_PATTERN)
    method: str
    variant: str | None = None  # the classifier, kernel or penalty
    groups: tuple[str, ...] = Field(min_length=1)  # controls first
    recipes: tuple[Recipe, ...] = Field(min_length=1)
    space: VoxelSpace | MeasureSpace = Field(discriminator="kind")
    decision: Linear | Rbf | Differential = Field(discriminator="kind")
    # Patterns have these two, and classifiers of mixed measures the next two.
    transform: Transform | None = None
    checks: Checks | None = None
    imputation: Array | None = None
    spread: Spread | None = None
    reference: Reference | None = None
    cutoff: float | None = None
    probability: Probability | None = None
    adjustment: Adjustment | None = None
    known_scans: KnownScans | None = None
    score_cloud: dict[str, Array] | None = None  # each group's held-out pattern scores
    origin: Origin | None = None
    performance: Performance = Field(default_factory=Performance)
    cautions: tuple[str, ...] = ()  # repeated in every participant's report
    checksum: str = Field("", exclude=True)  # of the file that it was read from

    @property
    def limit_name(self) -> str:
        """The group of a one-group pattern need not be healthy."""
        return "95% limit" if len(self.groups) == 1 and self.origin is None else "normal limit"

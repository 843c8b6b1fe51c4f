"""The keys of sparse networks of regions, whose signed centrality is the pattern."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field

from bidsssm.core.errors import ExitCode, refusal
from bidsssm.core.records import Keyword, OneOrMore
from bidsssm.derivation.settings import Bootstraps, CvSettings, Permutations, TwoGroupSettings
from bidsssm.estimators.networks.bootstrap import BANDS
from bidsssm.estimators.networks.graphs import CANDIDATE_COMPONENTS, PARTITION_PENALTY, GraphChoice

MOST_NODES = 500
_LEAST_SPARSITY = 0.5


def _as_fraction(sparsity: float) -> float:
    """The paper gives sparsity in percent."""
    return sparsity / 100 if sparsity > 1 else sparsity


def _rises(band: tuple[float, float]) -> tuple[float, float]:
    if not _LEAST_SPARSITY <= band[0] < band[1]:
        raise ValueError("must run from a lower sparsity to a higher one, and not from under 50%")
    return band


Sparsity = Annotated[float, Field(gt=0, lt=100), AfterValidator(_as_fraction), Field(lt=1)]
Band = Annotated[tuple[Sparsity, Sparsity], AfterValidator(_rises)]


class NetworkSettings(CvSettings, TwoGroupSettings):
    smallest_group: ClassVar[int] = 6
    takes_voxels: ClassVar[bool] = False
    paper: ClassVar[str] = "Spetsieris2021"

    pattern: Keyword[Literal["composite", "partition", "whole"]] = "composite"
    """The [signed centrality](methods.md#sparse-networks) that becomes the model."""
    sparsity: Sparsity | None = None
    """The share of absent edges, as 0.9 or as 90. Default: the sparsest connected graph."""
    partition_penalty: float = Field(PARTITION_PENALTY, ge=0.005, lt=1)
    """A partition's penalty, as a share of its largest covariance of two regions."""
    bands: tuple[Band, ...] = Field(BANDS, min_length=1, max_length=6)
    """The bands of sparsity of the bootstrap's composite graphs."""
    trace: OneOrMore[str] = ()
    """The regions whose paths are drawn. Default: the main hubs."""
    partitions: int = Field(2, ge=0, le=CANDIDATE_COMPONENTS)
    """The leading PCs of each group that get a graph, besides the one that separates best."""
    bootstraps: Bootstraps = 200
    """The resamples that show which edges are stable. At least 20, or 0 for none."""
    permutations: Permutations = 199

    @classmethod
    def conventions(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        published = {"pattern": "partition", "partitions": 2, "bands": BANDS, "bootstraps": 200}
        return super().conventions(given) | published | {"sparsity": None}

    @property
    def choice(self) -> GraphChoice:
        return GraphChoice(self.sparsity, self.partition_penalty)

    def regions(self) -> list[str | tuple[str, ...]]:
        return [self.trace] if self.trace else []

    def idle(self) -> dict[str, str]:
        idle = {"partition_penalty": "beside a `sparsity`"} if self.sparsity else {}
        return idle if self.bootstraps else idle | {"bands": "without `bootstraps`"}

    def changes_since_format_2(self) -> list[str]:
        return ['a network is averaged over resamples (`pattern = "partition"` turns that off)']

    def for_size(self, people: int, columns: int) -> Self:
        """The graphical lasso's cost grows with the cube of the number of regions."""
        if columns > MOST_NODES:
            cause = f"takes at most {MOST_NODES} regions, and has {columns}"
            raise refusal(
                "The network method",
                cause,
                "Choose some with `include`, or a coarser atlas.",
                ExitCode.USAGE,
            )
        sized = super().for_size(people, columns)
        share = min(1, (150 / columns) ** 2)
        fewer = {}
        if "bootstraps" not in self.model_fields_set:
            fewer["bootstraps"] = max(40, round(share * sized.bootstraps))
        if "permutations" not in self.model_fields_set:
            fewer["permutations"] = max(99, round(share * sized.permutations))
        return sized.model_copy(update=fewer)

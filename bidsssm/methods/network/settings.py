"""The keys of sparse networks of regions, whose signed centrality is the pattern."""

from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field

from bidsssm.core.errors import ExitCode, refusal
from bidsssm.derivation.settings import Bootstraps, CvSettings, Permutations, TwoGroupSettings
from bidsssm.estimators.networks.graphs import CANDIDATE_COMPONENTS

MOST_NODES = 500


def _as_fraction(sparsity: float) -> float:
    """The paper gives sparsity in percent."""
    return sparsity / 100 if sparsity > 1 else sparsity


class NetworkSettings(CvSettings, TwoGroupSettings):
    smallest_group: ClassVar[int] = 6
    takes_voxels: ClassVar[bool] = False

    sparsity: (
        Annotated[float, Field(gt=0, lt=100), AfterValidator(_as_fraction), Field(lt=1)] | None
    ) = None
    partitions: int = Field(2, ge=0, le=CANDIDATE_COMPONENTS)
    bootstraps: Bootstraps = 200
    permutations: Permutations = 199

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

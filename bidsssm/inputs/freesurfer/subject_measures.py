"""FreeSurfer's measures under names that do not depend on its version."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal

from bidsssm.core.features import MAY_BE_EMPTY, TOTAL_VOLUMES

Measure = Literal["volume", "thickness", "area"]

HEMISPHERES = ("lh", "rh")
ICV_NAMES = ("eTIV", "EstimatedTotalIntraCranialVol", "ICV", "IntraCranialVol")

# FreeSurfer lists these four regions among its summaries.
_HEMISPHERE_VOLUMES = {
    f"{hemisphere}{summary}": f"{side}-Cerebral-{tissue}"
    for hemisphere, side in zip(HEMISPHERES, ("Left", "Right"), strict=True)
    for summary, tissue in {
        "CortexVol": "Cortex",
        "CerebralWhiteMatterVol": "White-Matter",
        "CorticalWhiteMatterVol": "White-Matter",
    }.items()
}
# The summaries of FreeSurfer 5 to 8 and FastSurfer, and the cortex, which is measured elsewhere.
_NOT_A_REGION = re.compile(
    r"(BrainSeg|SupraTentorial|SubCortGray|TotalGray|Cortex|Mask|VentricleChoroid|BrainMask"
    r"|(Cerebral|Cortical)WhiteMatter|(EstimatedTotal|SegmentedTotal)?IntraCranial)"
    r"Vol(NotVent(Surf|Vox)?|-to-eTIV)?"
    r"|([lr]h)?SurfaceHoles|[es]TIV|ICV|ctx[-_].+|[Uu]nknown"
)
_NOT_A_PARCEL = {"unknown", "corpuscallosum", "medial_wall", "numvert", "???"}


@dataclass(frozen=True)
class Measures:
    """One scan, in mm, mm² and mm³. An absent region has no entry; an absent total is NaN."""

    regions: dict[str, float]
    icv: float
    mean_thickness: float
    total_area: float
    subject: str  # as FreeSurfer names it

    def with_divisors_of_regions(self) -> "Measures":
        """With the plain mean and sum of the parcels, in place of FreeSurfer's own summaries."""
        total = sum(self.regions.values()) or math.nan
        return replace(self, mean_thickness=total / max(1, len(self.regions)), total_area=total)

    @classmethod
    def of(cls, regions: dict[str, float], summaries: dict[str, float], subject: str) -> "Measures":
        """`summaries` has FreeSurfer's names, those of a surface with `lh_` or `rh_` in front."""
        known = {name: value for name, value in summaries.items() if value > 0}

        def both(name: str) -> float:
            return sum(known.get(f"{hemisphere}_{name}", math.nan) for hemisphere in HEMISPHERES)

        return cls(
            # FreeSurfer writes 0 for a region that it did not find.
            {
                name: value
                for name, value in sorted(regions.items())
                if value > 0 or (value == 0 and name in MAY_BE_EMPTY)
            },
            icv=next((known[name] for name in ICV_NAMES if name in known), math.nan),
            # Unweighted, as a table of thicknesses has no areas to weight by.
            mean_thickness=both("MeanThickness") / 2,
            total_area=both("WhiteSurfArea"),
            subject=subject,
        )


def volume_name(written: str) -> str | None:
    """The name of a segmented structure, as in version 7; None for most summaries."""
    if written in _HEMISPHERE_VOLUMES:
        return _HEMISPHERE_VOLUMES[written]
    if (total := written.replace("CorticalWhite", "CerebralWhite")) in TOTAL_VOLUMES:
        return total
    if _NOT_A_REGION.fullmatch(written):
        return None
    return written.removesuffix("*").removesuffix("-Proper")


def parcel_name(hemisphere: str, written: str) -> str | None:
    """A name such as `lh_insula`; None for what is not cortex."""
    if written.casefold() in _NOT_A_PARCEL:
        return None
    return f"{hemisphere}_{written.replace('&', '_and_')}"

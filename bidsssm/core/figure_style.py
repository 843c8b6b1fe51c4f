"""How a study's brain maps are drawn. Nothing here enters a statistic."""

from typing import Annotated, Literal

from pydantic import Field

from bidsssm.core.records import OneOrMore, Settings

Cuts = Annotated[OneOrMore[Annotated[float, Field(ge=-500, le=500)]], Field(max_length=18)]


class FigureStyle(Settings):
    x: Cuts = ()
    """The positions of sagittal slices, in mm. Default: through the brain."""
    y: Cuts = ()
    """The positions of coronal slices, in mm. Default: through the brain."""
    z: Cuts = ()
    """The positions of axial slices, in mm. Default: through the brain."""
    threshold: float = Field(0.5, ge=0)
    """A pattern's z-scored weights are left clear within this distance of zero."""
    colours: Literal[
        "RdBu_r", "coolwarm", "bwr", "seismic", "PuOr_r", "BrBG_r", "PiYG_r", "RdYlBu_r"
    ] = "RdBu_r"
    """The colour map of the patterns."""

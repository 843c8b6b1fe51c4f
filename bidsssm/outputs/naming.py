"""Where each output goes."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bidsssm.core.features import AAL95, AtlasRecipe, FileRecipe, Recipe, StoredAtlas

_DATATYPES = ("anat", "dwi", "func", "perf", "pet")


def as_label(text: str) -> str:
    return re.sub(r"[^0-9a-zA-Z+]", "", unicodedata.normalize("NFKD", text))


def _shared_label(values: list[str | None]) -> str | None:
    """The label of what all the recipes have alike. None if they differ, or have none."""
    if len(set(values)) != 1:
        return None
    return as_label(values[0] or "") or None


def _atlas_name(recipe: Recipe) -> str | None:
    if not isinstance(recipe, AtlasRecipe):
        return None
    return recipe.atlas.name if isinstance(recipe.atlas, StoredAtlas) else AAL95


@dataclass(frozen=True)
class Names:
    """Paths, relative to the output dataset and without endings, of one analysis."""

    desc: str
    template: str | None = None
    datatype: str | None = None
    tracer: str | None = None
    atlas: str | None = None
    groups: tuple[str, ...] = ()

    @classmethod
    def of(cls, desc: str, recipes: tuple[Recipe, ...], groups: tuple[str, ...] = ()) -> Self:
        """A name has an entity only if all the recipes agree on it."""
        of_files = [recipe for recipe in recipes if isinstance(recipe, FileRecipe)]
        if len(of_files) < len(recipes):
            return cls(desc, groups=groups)
        datatype = _shared_label([recipe.datatype for recipe in of_files])
        return cls(
            desc,
            template=_shared_label([recipe.space for recipe in of_files]),
            datatype=datatype if datatype in _DATATYPES else None,
            tracer=_shared_label([recipe.tracer for recipe in of_files]),
            atlas=_shared_label([_atlas_name(recipe) for recipe in recipes]),
            groups=groups,
        )

    def _tail(self, suffix: str, stat: str | None, space: str | None = None) -> list[str]:
        entities = {
            "trc": self.tracer,
            "space": space,
            "atlas": self.atlas,
            "stat": stat,
            "desc": self.desc,
        }
        return [*(f"{key}-{value}" for key, value in entities.items() if value), suffix]

    def group_label(self, group: str) -> str:
        """The group's name as a BIDS label, or its number where that would not be its own."""
        labels = [as_label(name).lower() for name in self.groups]
        distinct = all(labels) and len(set(labels)) == len(labels) and max(map(len, labels)) <= 40
        return as_label(group) if distinct else f"group{self.groups.index(group)}"

    def of_group(self, suffix: str, stat: str | None = None, group: str | None = None) -> Path:
        head = [f"tpl-{self.template}" if self.template else "group"]
        if group:
            head.append(f"cohort-{self.group_label(group)}")
        folder = Path(*head, self.datatype or "anat") if self.template else Path(*head)
        return folder / "_".join(head + self._tail(suffix, stat))

    def of_person(self, person: str, session: str, suffix: str, stat: str | None = None) -> Path:
        head = list(filter(None, (person, session)))
        folder = Path(*head, self.datatype or "")
        return folder / "_".join(head + self._tail(suffix, stat, self.template))

    @property
    def spatial_reference(self) -> dict[str, str]:
        """BIDS wants a URI for a template that it does not list, and only the name is known."""
        return {"SpatialReference": f"urn:template:{self.template}"}

    @property
    def mask(self) -> Path:
        """BIDS allows a mask only under anat, and with no tracer."""
        return Path(f"tpl-{self.template}", "anat", f"tpl-{self.template}_desc-{self.desc}_mask")

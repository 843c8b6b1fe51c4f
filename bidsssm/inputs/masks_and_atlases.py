"""Regions that a study names: masks, and label images with their tables of names."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from bidsssm.core.errors import ExitCode, listing, refusal, suggestion
from bidsssm.core.features import MOST_REGIONS, Recipe, StoredAtlas, VoxelRecipe, matching
from bidsssm.core.spaces import Grid
from bidsssm.derivation.settings import AnalysisSettings
from bidsssm.estimators.types import Bools
from bidsssm.images.atlases import atlas_of, read_labels
from bidsssm.images.nifti import ImageFile, read_volume
from bidsssm.images.preparation import resample
from bidsssm.inputs.files import read_text
from bidsssm.inputs.tables.keyed import first_of
from bidsssm.inputs.tables.table import read_table

_INDEX_HEADERS = ("index", "id", "label_id", "value", "number")
_NAME_HEADERS = ("name", "label_name", "region", "label", "roi")


def read_mask(path: ImageFile, grid: Grid) -> Bools:
    volume, mask_grid = read_volume(path)
    volume = np.nan_to_num(volume)
    if len(np.unique(volume[volume != 0])) > 1 and (volume != volume.round()).any():
        cause = "is not a mask: it has many fractional values"
        raise refusal(path, cause, "Threshold it, so that it is 1 inside and 0 outside.")
    mask = resample((volume > 0).astype(np.uint8), mask_grid, grid, nearest=True) > 0
    if not mask.any():
        raise refusal(path, "has no voxel inside the scans' grid", "Give a mask in their space.")
    return mask


def read_masks(where: str, settings: AnalysisSettings, recipe: Recipe) -> dict[str, Bools]:
    """Read the regions that are images, and check the ones that are names."""
    masks = {}
    for region in (*settings.regions(), settings.reading_regions):
        if isinstance(region, str):
            if not isinstance(recipe, VoxelRecipe):
                remedy = "Name regions instead."
                raise refusal(where, "a mask image applies only to voxels", remedy, ExitCode.USAGE)
            masks[region] = read_mask(Path(region), recipe.grid)
            continue
        atlas = atlas_of(recipe) if recipe.source == "voxels" else None
        names = atlas.regions if atlas else recipe.columns
        for pattern in region:
            if not any(matching(names, (pattern,))):
                remedy = "Outside MNI space, give a mask image."
                if names:
                    remedy = suggestion(pattern, names)
                raise refusal(where, f"no region is named '{pattern}'", remedy, ExitCode.USAGE)
    return masks


def _colour_table(path: Path) -> list[tuple[int, str]]:
    """The rows of a FreeSurfer colour table, which has no header; none if it is no such table."""
    text = read_text(path) if path.suffix.lower() not in (".xlsx", ".xlsm") else ""
    lines = [line.partition("#")[0].strip() for line in text.splitlines()]
    rows = [re.fullmatch(r"(\d+)\s+(\S+)(\s+\d+){3,5}", line) for line in lines if line]
    return [(int(row[1]), row[2]) for row in rows if row] if all(rows) else []


def _named_columns(path: Path) -> list[tuple[int, str]]:
    table = read_table(path, header_has=_INDEX_HEADERS + _NAME_HEADERS)
    index = first_of(table, _INDEX_HEADERS)
    name = first_of(table, _NAME_HEADERS)
    if index is None or name is None:
        cause = f"needs the columns `index` and `name`, and has {listing(table.columns)}"
        raise refusal(path, cause, "Give each label's number and name, as in a BIDS _dseg.tsv.")
    numbers = table.legible(index)
    names = table.cells(name)
    if not all(float(number).is_integer() for number in numbers) or not all(names):
        raise refusal(path, "has a row without a whole number or without a name", "Complete it.")
    return list(zip(map(int, numbers), names, strict=True))


def read_names(path: Path, label_images: Iterable[Path] = ()) -> dict[int, str]:
    """A colour table names all that FreeSurfer knows, so only the labels in use are kept of it."""
    if pairs := _colour_table(path):
        used: set[float] = set()
        for image in label_images:
            labels, _ = read_volume(image)
            used.update(np.unique(labels.round()))
        pairs = [(number, name) for number, name in pairs if number in used or not used]
    if not pairs:
        pairs = _named_columns(path)
    pairs = [(number, name) for number, name in pairs if number]  # 0 is the background
    if len(pairs) > MOST_REGIONS:
        cause = f"names {len(pairs)} regions, above the limit of {MOST_REGIONS}"
        raise refusal(path, cause, "Use a coarser atlas, or voxels.")
    for column in map(list, zip(*pairs, strict=True)):
        if twice := sorted({value for value in column if column.count(value) > 1}):
            remedy = "Give each region one number and its own name, with the side in it."
            raise refusal(path, f"lists more than once: {listing(twice)}", remedy)
    return dict(sorted(pairs))


def load_atlas(path: Path, names_path: Path | None, space: str) -> StoredAtlas:
    stated = re.search(r"(?:^|_)(?:tpl|space)-([0-9a-zA-Z+]+)", path.name)
    if stated and stated[1].lower() != space.lower():
        cause = f"is in {stated[1]} space, and the scans are in {space}"
        raise refusal(path, cause, "Give the atlas in the scans' space.")
    table = names_path or path.with_name(re.sub(r"\.nii(\.gz)?$", "", path.name) + ".tsv")
    if not table.exists():
        remedy = f"Put the columns `index` and `name` in {table.name}, or give `names`."
        raise refusal(path, "has no table of region names", remedy, ExitCode.MISSING_INPUT)
    atlas, _ = read_labels(path, read_names(table, [path]), all_named=True)
    grid = Grid.of(atlas.labels.shape, atlas.affine)
    return StoredAtlas(name=atlas.name, grid=grid, labels=atlas.labels, regions=atlas.regions)

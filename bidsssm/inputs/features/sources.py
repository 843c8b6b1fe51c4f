"""Find the source of a set of features, from a study's settings or from a model's recipe."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.core.features import (
    CurveRecipe,
    Features,
    FreeSurferFeatures,
    FreeSurferRecipe,
    Recipe,
    RegionFeatures,
    SegmentationRecipe,
    TableFeatures,
    TableRecipe,
    VoxelFeatures,
)
from bidsssm.core.sites import SCANNER_KEYS
from bidsssm.inputs.datasets import Inputs
from bidsssm.inputs.features.compatibility import (
    files_for_recipe,
    in_one_kind_of_space,
    one_per_scan,
    select_files,
)
from bidsssm.inputs.features.curve_source import CurveSource
from bidsssm.inputs.features.feature_set import Source, counterparts
from bidsssm.inputs.features.freesurfer_source import FreeSurferSource, read_measures
from bidsssm.inputs.features.image_source import ImageSource
from bidsssm.inputs.features.segmentation_source import SegmentationSource, space_of
from bidsssm.inputs.features.table_source import TableSource
from bidsssm.inputs.files import BidsFile
from bidsssm.inputs.identifiers import Key

Excluded = Callable[[Key], bool]


def find_source(
    name: str,
    settings: Features,
    inputs: Inputs,
    excluded: Excluded,
    labels: tuple[str, ...],
    problems: Problems,
) -> Source:
    """Faults of single files go to `problems`, so that the search for others can go on."""
    where = f"features.{name}"
    if isinstance(settings, FreeSurferFeatures):
        tables = [Path(file) for file in settings.files]
        return FreeSurferSource(
            name,
            settings,
            read_measures(settings.measure, settings.parcellation, tables, inputs, excluded),
        )
    if isinstance(settings, TableFeatures) or (
        isinstance(settings, RegionFeatures) and settings.file
    ):
        file = Path(settings.file) if settings.file else None
        return TableSource(name, settings, file, getattr(settings, "columns", ()), inputs, labels)

    def selected(select: dict[str, str]) -> list[BidsFile]:
        return [file for file in select_files(where, select, inputs) if not excluded(file.key)]

    select = {"suffix": "pet"} | settings.select
    if isinstance(settings, RegionFeatures) and settings.segmentation is not None:
        own = selected(_segmentation_entities(settings.segmentation, settings.measure))
        images = own if settings.measure == "volume" else selected(select)
        return _segmented(name, settings, own, images, inputs, problems)
    files = selected(select)
    if select["suffix"] != "tacs":
        with problems.collect():
            files = in_one_kind_of_space(files)
        return _images(name, settings, files, inputs, problems)
    if isinstance(settings, VoxelFeatures):
        raise refusal(
            where, "time-activity tables have no voxels", 'Use kind = "regions".', ExitCode.USAGE
        )
    curves = CurveSource(name, settings, one_per_scan(files, problems), inputs)
    curves.check(problems)
    return curves


def source_for_recipe(
    recipe: Recipe,
    siblings: Sequence[Recipe],
    select: dict[str, str],
    inputs: Inputs,
    excluded: Excluded,
    problems: Problems,
) -> Source:
    """`siblings` are all of the model's recipes, and `select` the user's choice among files."""
    tables = _tables_named(getattr(recipe, "table_names", ()), inputs)
    if isinstance(recipe, FreeSurferRecipe):
        return FreeSurferSource(
            recipe.name,
            None,
            read_measures(recipe.measure, recipe.parcellation, tables, inputs, excluded),
        )
    if isinstance(recipe, TableRecipe):
        twins = [r for r in siblings if r is not recipe and set(r.columns) & set(recipe.columns)]
        unclear = any(
            isinstance(r, TableRecipe) and r.table_names != recipe.table_names for r in twins
        )
        if (
            not tables
            and recipe.table_names
            and (unclear or not any(map(inputs.facts.holds, recipe.columns)))
        ):
            cause = (
                f"needs a table named {recipe.table_names[0]}, with {listing(recipe.columns, 4)}"
            )
            remedy = "Put it in the dataset's phenotype folder, or give it with --tables."
            raise refusal(f"features '{recipe.name}'", cause, remedy, ExitCode.MISSING_INPUT)
        columns = tuple(c for c in recipe.columns if tables or inputs.facts.holds(c))
        return TableSource(recipe.name, None, tables[0] if tables else None, columns, inputs)

    source: ImageSource | CurveSource | SegmentationSource
    if isinstance(recipe, SegmentationRecipe):
        entities = _segmentation_entities(recipe.segmentation, recipe.measure)
        own = [f for f in select_files(recipe.name, entities, inputs) if not excluded(f.key)]
        files, refused = own, dict[Key, str]()
        if recipe.measure != "volume":
            files, refused = files_for_recipe(recipe, select, inputs)
            files = [file for file in files if not excluded(file.key)]
        source = _segmented(recipe.name, None, own, files, inputs, problems)
    else:
        files, refused = files_for_recipe(recipe, select, inputs)
        files = [file for file in files if not excluded(file.key)]
        if isinstance(recipe, CurveRecipe):
            source = CurveSource(recipe.name, None, one_per_scan(files, problems), inputs)
            source.check(problems)
        else:
            source = _images(recipe.name, None, files, inputs, problems)
    source.refused = {key: why for key, why in refused.items() if not excluded(key)}
    return source


def _segmentation_entities(select: dict[str, str], measure: str) -> dict[str, str]:
    return (
        {"suffix": "dseg"}
        | ({"space": "|T1w|anat|ACPC|fsnative"} if measure == "volume" else {})
        | select
    )


def _images(
    name: str,
    settings: VoxelFeatures | RegionFeatures | None,
    files: list[BidsFile],
    inputs: Inputs,
    problems: Problems,
) -> ImageSource:
    source = ImageSource(name, settings, one_per_scan(files, problems), inputs)
    source.check(problems)
    return source


def _segmented(
    name: str,
    settings: RegionFeatures | None,
    own: list[BidsFile],
    images: list[BidsFile],
    inputs: Inputs,
    problems: Problems,
) -> SegmentationSource:
    """Of several copies of an image, the one in its segmentation's space is meant."""
    segmentations = _images(name, settings, own, inputs, problems)
    if images is own:
        return SegmentationSource(segmentations, segmentations)
    owners = counterparts([file.key for file in images], segmentations.files, name)
    aligned = [
        file
        for file, owner in zip(images, owners, strict=True)
        if owner and space_of(file) == space_of(segmentations.files[owner])
    ]
    served = {file.key for file in aligned}
    others = {file.key: file for file in images if file.key not in served}
    return SegmentationSource(
        _images(name, settings, [*aligned, *others.values()], inputs, problems), segmentations
    )


def with_tables_of(recipes: Sequence[Recipe], inputs: Inputs) -> Inputs:
    """Tables that hold one set of features must not be taken to speak of another."""

    def named(kind: type[TableRecipe] | type[FreeSurferRecipe]) -> frozenset[Path]:
        stems = tuple(stem for r in recipes if isinstance(r, kind) for stem in r.table_names)
        return frozenset(path.resolve() for path in _tables_named(stems, inputs))

    return replace(inputs, measure_tables=named(TableRecipe), stats_tables=named(FreeSurferRecipe))


def _tables_named(stems: tuple[str, ...], inputs: Inputs) -> list[Path]:
    """A model keeps no path, so its tables are found again by name."""
    if not stems:
        return []
    folders = (inputs.bids_dir / "phenotype", inputs.bids_dir)
    nearby = [
        path
        for folder in folders
        for ending in ("tsv", "csv", "xlsx", "txt")
        for path in sorted(folder.glob(f"*.{ending}"))
    ]
    by_stem = {path.stem: path for path in reversed([*inputs.tables, *nearby])}
    return [by_stem[stem] for stem in stems if stem in by_stem]


def all_keys(sources: Sequence[Source]) -> list[Key]:
    """The scans of the sources with files; tables say who exists only when there are none."""
    with_files = [source for source in sources if not isinstance(source, TableSource)]
    keys: dict[Key, None] = {}
    for source in with_files or sources:
        own = [*source.keys(), *source.refused]
        known = counterparts(own, keys, "the features") if keys else [None] * len(own)
        keys |= {
            (same[0] if same else key[0], key[1]): None
            for key, same in zip(own, known, strict=True)
        }
    with_sessions = {person for person, session in keys if session}
    return sorted(key for key in keys if key[1] or key[0] not in with_sessions)


def described_scans(sources: Iterable[Source], keys: Sequence[Key]) -> list[dict[str, str]]:
    """What the sidecars say of each scan's scanner and tracer."""
    found: list[dict[str, str]] = [{} for _ in keys]
    for source in sources:
        source = source.images if isinstance(source, SegmentationSource) else source
        if isinstance(source, ImageSource | CurveSource):
            for own, key in zip(found, counterparts(keys, source.files, source.name), strict=True):
                sidecar = source.inputs.sidecar(source.files[key]) if key else {}
                stated = {name: _spelt(sidecar.get(name)) for name in (*SCANNER_KEYS, "TracerName")}
                if key and source.inputs.sidecar(source.files[key]).get("TracerIsAssumed"):
                    stated["TracerName"] += " (assumed)"
                if key and not stated["TracerName"]:
                    stated["TracerName"] = source.files[key].entities.get("tracer", "")
                own |= {
                    name: text
                    for name, text in stated.items()
                    if text not in ("", "n/a") and name not in own
                }
    return found


def _spelt(value: object) -> str:
    """A sidecar's value as text, which is the same for 4 and 4.0."""
    if isinstance(value, list):
        return "x".join(map(_spelt, value))
    if isinstance(value, int | float):
        return f"{value:g}"
    return " ".join(str(value or "").split())


def analysed_entities(sources: Iterable[Source], keys: Sequence[Key]) -> dict[Key, dict[str, str]]:
    """The BIDS entities of the scan behind each key. Of several, the first features' count."""
    entities: dict[Key, dict[str, str]] = {}
    for source in sources:
        source = source.images if isinstance(source, SegmentationSource) else source
        if isinstance(source, FreeSurferSource):
            entities = {key: {"datatype": "anat"} for key in keys} | entities
        elif isinstance(source, ImageSource | CurveSource):
            pairs = zip(keys, counterparts(keys, source.files, source.name), strict=True)
            entities = {
                key: source.files[match].entities for key, match in pairs if match
            } | entities
    return entities

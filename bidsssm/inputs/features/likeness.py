"""Whether files are of one kind: with each other, and with the scans that a model came from."""

from collections import defaultdict

from bidsssm.core.errors import Problems, listing
from bidsssm.core.features import Recipe
from bidsssm.inputs.datasets import BidsFile, Inputs
from bidsssm.inputs.features.selection import fits, select_files, tracer_key, tracer_of
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.images.smoothing import Smoothness

# These say what was measured, so scans must agree on them.
_DEFINING = ("suffix", "param", "model", "label", "meas", "stat", "pvc")
# These say how, so a difference is worth a warning.
_TECHNIQUE = ("acquisition", "reconstruction", "desc", "task", "ceagent", "segmentation")
_OF_ONE_SCAN = {"subject", "session", "dataset", "datatype", "run"}
_LATE_INJECTION_SECONDS = 60


def _defining(suffix: str) -> tuple[str, ...]:
    """ASLPrep tells its ways of quantifying flow apart by `desc`."""
    return (*_DEFINING, "desc") if suffix == "cbf" else _DEFINING


def shared_entities(
    where: str, files: list[BidsFile], inputs: Inputs
) -> tuple[dict[str, str], list[str]]:
    """The files' values of each entity, as a selection, and notes. A mixed kind is an error."""
    shared, notes, problems = {}, [], Problems()
    strict = (*_defining(files[0].entities["suffix"]), "tracer", "space")
    named = {name for file in files for name in file.entities}
    for name in sorted({*strict, *_TECHNIQUE, *named} - _OF_ONE_SCAN):
        kinds: dict[str, list[BidsFile]] = defaultdict(list)
        for file in files:
            if name != "tracer":
                kinds[file.entities.get(name, "").lower()].append(file)
            elif tracer := tracer_of(file, inputs):
                kinds[tracer_key(tracer)].append(file)
        examples = [kinds[value][0] for value in sorted(kinds)]
        shared[name] = "|".join(
            (tracer_of(file, inputs) if name == "tracer" else file.entities.get(name)) or ""
            for file in examples
        )
        mixed = listing(
            f"'{value}' ({len(some)}, such as {some[0].path.name})" for value, some in kinds.items()
        )
        if len(kinds) > 1 and name in strict:
            problems.add(where, f"the scans differ in {name}: {mixed}", f"Select one {name}.")
        elif len(kinds) > 1 and name != "res":
            notes.append(f"The scans differ in {name}, which may pass for a group effect: {mixed}.")
    problems.raise_any()
    # The values of other entities are a site's own, and may name people or dates.
    kept = (*strict, *_TECHNIQUE, "res", "atlas", "fwhm")
    return {name: value for name, value in shared.items() if name in kept}, notes


def files_for_recipe(
    recipe: Recipe, select: dict[str, str], inputs: Inputs
) -> tuple[list[BidsFile], dict[Key, str]]:
    """The files that a model can score, and why the other scans have none."""
    by_key = defaultdict(list)
    select = select | {"suffix": recipe.entities["suffix"]}
    for file in select_files(f"features '{recipe.name}'", select, inputs):
        by_key[file.key].append(file)
    chosen, refused = [], {}
    for key, files in by_key.items():
        faults = [_unsuitable(file, recipe, inputs) for file in files]
        suitable = [file for file, fault in zip(files, faults, strict=True) if not fault]
        for name, value in recipe.entities.items():
            suitable = [f for f in suitable if fits(f, name, value, inputs)] or suitable
        chosen += suitable
        if not suitable:
            pairs = zip(files, faults, strict=True)
            refused[key] = "; ".join(f"{file.path.name} {fault}" for file, fault in pairs)
    if not chosen:
        remedy = (
            "Give a scan of the model's tracer, space and smoothing. To carry a model to another "
            'MNI variant or to smoother scans, use method = "calibrate".'
        )
        problems = Problems()
        for key, reason in refused.items():
            problems.add(" ".join(key).strip(), reason, remedy)
        problems.raise_any()
    return chosen, refused


def _unsuitable(file: BidsFile, recipe: Recipe, inputs: Inputs) -> str:
    required = {n: recipe.entities.get(n, "") for n in _defining(recipe.entities["suffix"])}
    if recipe.space:
        required["space"] = recipe.space
    if recipe.tracer and tracer_of(file, inputs):
        required["tracer"] = recipe.tracer
    for name, wanted in required.items():
        if not fits(file, name, wanted, inputs):
            has = tracer_of(file, inputs) if name == "tracer" else file.entities.get(name)
            has = has or ("native" if name == "space" else "none")
            return f"has {name} {has}, and the model needs {wanted or 'none'}"
    return "" if recipe.source == "curves" else Smoothness.of(file, inputs).fault(recipe)


def units_of(files: list[BidsFile], inputs: Inputs) -> str | None:
    """The units that most of the files state."""
    stated = sorted(str(units) for file in files if (units := inputs.sidecar(file).get("Units")))
    return max(stated, key=stated.count, default=None)


def doubts_about(file: BidsFile, recipe: Recipe, inputs: Inputs) -> list[str]:
    """How a file that can be scored may yet differ from the pattern's scans."""
    tracer, sidecar, doubts = tracer_of(file, inputs), inputs.sidecar(file), []
    if recipe.tracer and not tracer:
        doubts.append(f"The tracer is not recorded, and is taken to be {recipe.tracer}")
    if tracer and not recipe.tracer:
        doubts.append(f"The pattern's tracer is not recorded, and is taken to be {tracer}")
    for name in _TECHNIQUE:
        if not fits(file, name, wanted := recipe.entities.get(name, ""), inputs):
            has, usual = file.entities.get(name, "none"), wanted.replace("|", " or ") or "none"
            doubts.append(f"The {name} is {has}, where the pattern's scans have {usual}")
    units = units_of([file], inputs)
    # Patterns of voxels remove each scan's scale; classifiers of regional values do not.
    if recipe.source != "voxels" and units and (recipe.units or units).lower() != units.lower():
        doubts.append(f"The units are {units}, where the pattern's scans have {recipe.units}")
    injection = sidecar.get("InjectionStart")
    if recipe.window and isinstance(injection, int | float):
        late = f"The window counts from time zero, and the injection was at {injection / 60:g} min"
        doubts += [late] * (abs(injection) > _LATE_INJECTION_SECONDS)
    return doubts

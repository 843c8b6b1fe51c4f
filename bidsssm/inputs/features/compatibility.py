"""Which file is a scan's, and whether files are of one kind with each other and with a model."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.core.features import FileRecipe, ImageRecipe, TemplateRecipe, VoxelRecipe
from bidsssm.core.sites import SCANNER_KEYS
from bidsssm.core.words import words_of
from bidsssm.images.frames import is_other_phase, stated_window
from bidsssm.images.nifti import read_header
from bidsssm.inputs.datasets import Inputs
from bidsssm.inputs.features.sidecar_keys import DEFINING_KEYS, description_of
from bidsssm.inputs.features.smoothness import Smoothness
from bidsssm.inputs.features.tracers import KNOWN_TRACERS, tracer_key, tracer_of
from bidsssm.inputs.files import BidsFile
from bidsssm.inputs.identifiers import Key

_NATIVE_SPACES = {
    *("", "t1w", "t2w", "anat", "native", "orig", "individual", "fsnative", "scanner", "acpc"),
    *("pet", "petref", "dwi", "asl", "aslref", "boldref", "func", "session", "subject"),
}
_FLOW_MINUTES = 15
# An entity says how a value was made, so scans must agree on it, unless it is one of these.
# A difference of technique is worth a warning.
_TECHNIQUE = ("acquisition", "reconstruction", "desc", "task", "ceagent", "segmentation")
_HARMLESS = {"subject", "session", "dataset", "datatype", "run", "direction", "res", "den", "fwhm"}
_ANY = "*"
# What a sidecar's AttenuationCorrection, or the label of a reconstruction, says of its lack.
_UNCORRECTED = {
    *("none", "no", "false", "nac", "noac", "nonac", "uncorrected", "notcorrected"),
    *("nocorrection", "noattenuationcorrection", "notapplied", "notperformed"),
}
_UNCORRECTED_LABEL = re.compile(r"(nac|non?ac)(dyn|stat)?\d*")


def is_native(file: BidsFile) -> bool:
    return file.entities.get("space", "").lower() in _NATIVE_SPACES


def can_be_normalised(file: BidsFile) -> bool:
    return is_native(file) and file.entities.get("suffix") == "pet"


def is_normalised_for(file: BidsFile, recipe: FileRecipe) -> bool:
    """Whether the recipe puts this file into its template's space itself."""
    return (
        isinstance(recipe, TemplateRecipe)
        and recipe.template is not None
        and can_be_normalised(file)
    )


def _value(file: BidsFile, entity: str, inputs: Inputs) -> str:
    if entity == "extension":
        return "".join(file.path.suffixes)
    return (tracer_of(file, inputs) or "") if entity == "tracer" else file.entities.get(entity, "")


def fits(file: BidsFile, entity: str, wanted: str, inputs: Inputs) -> bool:
    return is_among(entity, _value(file, entity, inputs), wanted)


def is_among(entity: str, has: str, wanted: str) -> bool:

    def form(label: str) -> str:
        if entity == "tracer":
            return tracer_key(label)
        label = re.sub(r"^(sub-|ses-|\.)", "", label)
        return str(int(label)) if label.isdecimal() and entity in ("run", "res") else label.lower()

    return any(bool(has) if one == "*" else form(one) == form(has) for one in wanted.split("|"))


def _of_kind(inputs: Inputs, suffix: str) -> list[BidsFile]:
    table = suffix == "tacs"
    return [file for file in inputs.files if (file.path.suffix == ".tsv") == table]


def select_files(where: str, select: dict[str, str], inputs: Inputs) -> list[BidsFile]:
    """The files that fit. If there are none, the error says at which entity they ran out."""
    if select["suffix"].lower() == "petref":
        cause = "petref is a registration target, which may be only the first minutes of the scan"
        raise refusal(where, cause, 'Select suffix = "pet", and a `window`.', ExitCode.USAGE)
    files = _of_kind(inputs, select["suffix"])
    if not files:
        chosen = inputs.participants + inputs.sessions
        who = f" of {listing(chosen)}" if chosen else ""
        cause = f"no BIDS-named file{who} was found in {listing(inputs.roots.values())}"
        advice = next(filter(None, map(inputs.label_advice, inputs.participants)), None)
        remedy = advice or "Check the folder and labels, or name the dataset with --derivatives."
        raise refusal(where, cause, remedy, ExitCode.NOTHING_SELECTED)
    for entity in sorted(select, key=lambda entity: entity != "suffix"):
        left = [file for file in files if fits(file, entity, select[entity], inputs)]
        if not left:
            values = sorted({_value(file, entity, inputs) or '""' for file in files})
            cause = f"no file has {entity} = '{select[entity]}'; they have {listing(values)}"
            remedy = "Change `select` in the study file, or --select."
            raise refusal(where, cause, remedy, ExitCode.NOTHING_SELECTED)
        files = left
    return files


def in_one_kind_of_space(files: list[BidsFile]) -> list[BidsFile]:
    """Pipelines write a native copy beside the normalised image. Native PET alone will do too."""
    normalised = [file for file in files if not is_native(file)]
    served = {file.key for file in normalised}
    stranded = [file for file in files if file.key not in served]
    if not normalised and all(map(can_be_normalised, files)):
        return files
    if stranded:
        cause = "is in native space: its name has no `space-` of a template"
        remedy = "Normalise it to a template such as MNI152NLin2009cAsym, or exclude the scan."
        if all(map(can_be_normalised, stranded)):
            cause += ", and other scans are normalised, which could pass for a group effect"
            remedy = 'Take all scans in native space with --select space="", or exclude it.'
        raise refusal(listing((file.path for file in stranded), 3), cause, remedy)
    return normalised


def one_per_scan(files: Iterable[BidsFile], problems: Problems) -> dict[Key, BidsFile]:
    by_key = defaultdict(list)
    for file in files:
        by_key[file.key].append(file)
    ambiguous = defaultdict(list)
    for rivals in (rivals for rivals in by_key.values() if len(rivals) > 1):
        names = sorted({name for file in rivals for name in file.entities})
        values = {name: sorted({f.entities.get(name, '""') for f in rivals}) for name in names}
        apart = "; ".join(f"{name} ({listing(v)})" for name, v in values.items() if len(v) > 1)
        ambiguous[apart].append(rivals)
    for apart, cases in ambiguous.items():
        where = listing((" ".join(rivals[0].key).strip() for rivals in cases), 4)
        cause = "more than one file matches:" + "".join(f"\n      {f.path}" for f in cases[0])
        remedy = (
            f"They differ in {apart}. Choose with --select ENTITY=VALUE, `select` in the study "
            'file or --bids-filter-file; "" asks for the file without the entity.'
            if apart
            else "They differ only in their ending or folder. Remove one."
        )
        problems.add(where, cause, remedy)
    return {key: rivals[0] for key, rivals in sorted(by_key.items())}


def _is_defining(entity: str, suffix: str) -> bool:
    """ASLPrep tells its ways of quantifying flow apart by `desc`."""
    return entity not in {*_TECHNIQUE, *_HARMLESS} or (entity, suffix) == ("desc", "cbf")


def _entities(file: BidsFile, inputs: Inputs) -> dict[str, str]:
    """With the tracer, wherever that is recorded, and with those that an import has kept."""
    imported = inputs.sidecar(file).get("SourceEntities")
    named, stated = (
        tracer_key(str(text))
        for text in (file.entities.get("tracer"), inputs.sidecar(file).get("TracerName"))
    )
    if named != stated and {named, stated} <= KNOWN_TRACERS:
        cause = f"is of {named} by its name, and of {stated} by its sidecar"
        raise refusal(file.path, cause, "Correct one of them.")
    found = (imported if isinstance(imported, dict) else {}) | file.entities
    return found | {"tracer": tracer_of(file, inputs) or "", "space": found.get("space", "")}


def shared_entities(
    where: str, files: list[BidsFile], inputs: Inputs
) -> tuple[dict[str, str], list[str]]:
    """The files' values of each entity, as a selection, and notes. A mixed kind is an error."""
    shared, notes, problems = {}, [], Problems()
    each = [_entities(file, inputs) for file in files]
    for name in sorted({*_TECHNIQUE, "res", "fwhm"}.union(*each) - (_HARMLESS - {"res", "fwhm"})):
        kinds: dict[str, list[int]] = defaultdict(list)
        for number, entities in enumerate(each):
            value = entities.get(name, "")
            if name != "tracer" or value:
                kinds[tracer_key(value) if name == "tracer" else value.lower()].append(number)
        shared[name] = "|".join(each[kinds[value][0]].get(name, "") for value in sorted(kinds))
        mixed = listing(
            f"'{value}' ({len(some)}, such as {files[some[0]].path.name})"
            for value, some in kinds.items()
        )
        if len(kinds) > max(3, len(files) / 2) and name not in ("space", "tracer"):
            shared[name] = f"{_ANY}|"  # a label of each scan, which may name a person or a date
        elif len(kinds) > 1 and _is_defining(name, each[0]["suffix"]):
            problems.add(where, f"the scans differ in {name}: {mixed}", f"Select one {name}.")
        elif len(kinds) > 1 and name in _TECHNIQUE:
            notes.append(f"The scans differ in {name}, which may pass for a group effect: {mixed}.")
    problems.raise_any()
    return shared, notes


def shared_description(where: str, files: list[BidsFile], inputs: Inputs) -> dict[str, str]:
    each, problems = [description_of(inputs.sidecar(file)) for file in files], Problems()
    values = {key: {one[key] for one in each if key in one} for key in set().union(*each)}
    for key in sorted(DEFINING_KEYS & values.keys()):
        if len(values[key]) > 1:
            cause = f"the scans' sidecars differ in {key}: {listing(sorted(values[key]))}"
            problems.add(where, cause, "Use scans of one kind.")
    problems.raise_any()
    return {
        key: each[0][key]
        for key in sorted(values)
        if len(values[key]) == 1 and all(key in one for one in each)
    }


def technique_notes(files: list[BidsFile], inputs: Inputs) -> list[str]:
    """The settings in which the scans differ, other than those that make sites of them."""
    values: dict[str, Counter[str]] = defaultdict(Counter)
    for file in files:
        for key, value in description_of(inputs.sidecar(file)).items():
            values[key][value] += 1
    return [
        f"The scans differ in {key}, which may pass for a group effect: "
        f"{listing((f'{value} in {count}' for value, count in counts.most_common()), 4)}. "
        "To allow for it, name each protocol in a column `site`."
        for key, counts in sorted(values.items())
        if len(counts) > 1 and key not in SCANNER_KEYS
    ]


def files_for_recipe(
    recipe: FileRecipe, select: dict[str, str], inputs: Inputs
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
        # A model of native scans takes those first, and any other the scans that were normalised.
        prefers_native = isinstance(recipe, TemplateRecipe) and recipe.from_native
        suitable = [f for f in suitable if is_native(f) == prefers_native] or suitable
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


def _unsuitable(file: BidsFile, recipe: FileRecipe, inputs: Inputs) -> str:
    own, suffix = _entities(file, inputs), recipe.entities["suffix"]
    names = {*recipe.entities, *(own if recipe.fully_described else ())} - {"space", "tracer"}
    required = {n: recipe.entities.get(n, "") for n in sorted(names) if _is_defining(n, suffix)}
    if recipe.space and not is_normalised_for(file, recipe):
        required["space"] = recipe.space
    if recipe.tracer and own["tracer"]:
        required["tracer"] = recipe.tracer
    for name, wanted in required.items():
        if not is_among(name, own.get(name, ""), wanted):
            has = own.get(name) or ("native" if name == "space" else "none")
            return f"has {name} {has}, and the model needs {wanted or 'none'}"
    for key, value in description_of(inputs.sidecar(file)).items():
        if key in DEFINING_KEYS and recipe.described.get(key, value) != value:
            return f"has {key} {value}, and the model needs {recipe.described[key]}"
    if not isinstance(recipe, ImageRecipe):
        return ""
    is_static = read_header(file.image).frames == 1
    timing = timing_fault(file, recipe, inputs) if is_static else ""
    if is_normalised_for(file, recipe):
        return timing or attenuation_fault(file, inputs)
    return timing or Smoothness.of(file, inputs).fault(recipe)


def attenuation_fault(file: BidsFile, inputs: Inputs) -> str:
    stated = words_of(str(inputs.sidecar(file).get("AttenuationCorrection", "")))
    label = file.entities.get("reconstruction", "")
    is_so_labelled = any(map(_UNCORRECTED_LABEL.fullmatch, [label.lower(), *words_of(label)]))
    if "".join(stated) in _UNCORRECTED or is_so_labelled:
        return "is not corrected for attenuation, and the corrected reconstruction is needed"
    return ""


def timing_fault(file: BidsFile, recipe: FileRecipe, inputs: Inputs) -> str:
    """Why a static scan is not of the pattern's minutes; empty if it is, or does not say."""
    own = stated_window(inputs.sidecar(file), file.path, recipe)
    usual = recipe.window or recipe.static_window
    if own is None or usual is None:
        return ""
    slack = 0.1 * (usual[1] - usual[0])
    is_off = max(abs(own[0] - usual[0]), abs(own[1] - usual[1])) > slack
    if is_off if recipe.window else is_other_phase(own, usual):
        return "is of minutes {:g} to {:g}, and the pattern's scans of {:g} to {:g}".format(
            *own, *usual
        )
    return ""


def units_of(files: list[BidsFile], inputs: Inputs) -> str | None:
    """The units that most of the files state."""
    stated = sorted(str(units) for file in files if (units := inputs.sidecar(file).get("Units")))
    return max(stated, key=stated.count, default=None)


def doubts_about(file: BidsFile, recipe: FileRecipe, inputs: Inputs) -> list[str]:
    """How a file that can be scored may yet differ from the pattern's scans."""
    tracer, doubts = tracer_of(file, inputs), []
    if recipe.tracer and not tracer:
        doubts.append(f"The tracer is not recorded, and is taken to be {recipe.tracer}")
    if tracer and not recipe.tracer:
        doubts.append(f"The pattern's tracer is not recorded, and is taken to be {tracer}")
    sidecar = inputs.sidecar(file)
    own = stated_window(sidecar, file.path) if "InjectionStart" in sidecar else None
    if (
        own
        and own[1] < _FLOW_MINUTES
        and tracer_key(tracer or "") == "fdg"
        and not (recipe.window or recipe.static_window)
    ):
        doubts.append("It is of minutes {:g} to {:g}, when FDG still shows blood flow".format(*own))
    for name in _TECHNIQUE:
        # An import names every image preproc, which says nothing of how it was made.
        is_plain = {recipe.entities.get(name, ""), file.entities.get(name, "")} <= {"", "preproc"}
        if name == "desc" and (is_plain or is_normalised_for(file, recipe)):
            continue
        if not fits(file, name, wanted := recipe.entities.get(name, ""), inputs):
            has, usual = file.entities.get(name, "none"), wanted.replace("|", " or ") or "none"
            doubts.append(f"The {name} is {has}, where the pattern's scans have {usual}")
    units = units_of([file], inputs)
    # Patterns of voxels remove each scan's scale; classifiers of regional values do not.
    if (
        not isinstance(recipe, VoxelRecipe)
        and units
        and (recipe.units or units).lower() != units.lower()
    ):
        doubts.append(f"The units are {units}, where the pattern's scans have {recipe.units}")
    for key, value in description_of(sidecar, also=recipe.described).items():
        is_news = recipe.fully_described and key in DEFINING_KEYS
        if (usual := recipe.described.get(key, "none" if is_news else value)) != value:
            doubts.append(f"Its {key} is {value}, where the pattern's scans have {usual}")
    return doubts

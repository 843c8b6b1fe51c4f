"""What the files of a cohort have in common, which their model keeps. They must be of one kind."""

from collections import Counter, defaultdict

from bidsssm.core.errors import Problems, listing, refusal
from bidsssm.core.sites import SCANNER_KEYS
from bidsssm.inputs.features.sidecar_keys import DEFINING_KEYS, description_of
from bidsssm.inputs.features.tracers import are_different_tracers, tracer_key, tracer_of
from bidsssm.inputs.scan_table import ScanFile

# An entity says how a value was made, so scans must agree on it, unless it is one of these.
# A difference of technique is worth a warning.
TECHNIQUE = ("acquisition", "reconstruction", "desc", "task", "ceagent", "segmentation")
_OF_RESOLUTION = ("res", "fwhm")
_OF_ONE_SCAN = ("subject", "session", "dataset", "datatype", "run", "direction", "den")
_ANY_OR_NONE = "*|"


def is_defining(entity: str, suffix: str) -> bool:
    if (entity, suffix) == ("desc", "cbf"):  # ASLPrep tells its ways of quantifying flow apart so
        return True
    return entity not in (*TECHNIQUE, *_OF_RESOLUTION, *_OF_ONE_SCAN)


def entities_of(file: ScanFile) -> dict[str, str]:
    """With the tracer, wherever that is recorded, and with those that an import has kept."""
    named = file.entities.get("tracer", "")
    recorded = str(file.sidecar.get("TracerName"))
    if are_different_tracers(named, recorded):
        cause = (
            f"is of {tracer_key(named)} by its name, and of {tracer_key(recorded)} by its sidecar"
        )
        raise refusal(file.path, cause, "Correct one of them.")
    imported = file.sidecar.get("SourceEntities")
    entities = (imported if isinstance(imported, dict) else {}) | file.entities
    return entities | {"tracer": tracer_of(file) or "", "space": entities.get("space", "")}


def shared_entities(where: str, files: list[ScanFile]) -> tuple[dict[str, str], list[str]]:
    """The files' values of each entity, as a selection, and notes. A mixed kind is an error."""
    shared = {}
    notes = []
    problems = Problems()
    entities = {file: entities_of(file) for file in files}
    suffix = files[0].entities["suffix"]
    names = {*TECHNIQUE, *_OF_RESOLUTION}.union(*entities.values()) - set(_OF_ONE_SCAN)
    for name in sorted(names):
        kinds = _by_label(name, entities)
        shared[name] = "|".join(entities[kinds[label][0]].get(name, "") for label in sorted(kinds))
        mixed = listing(
            f"'{label}' ({len(alike)}, such as {alike[0].path.name})"
            for label, alike in kinds.items()
        )
        if len(kinds) > max(3, len(files) / 2) and name not in ("space", "tracer"):
            shared[name] = _ANY_OR_NONE  # a label of each scan, which may name a person or a date
        elif len(kinds) > 1 and is_defining(name, suffix):
            problems.add(where, f"the scans differ in {name}: {mixed}", f"Select one {name}.")
        elif len(kinds) > 1 and name in TECHNIQUE:
            notes.append(f"The scans differ in {name}, which may pass for a group effect: {mixed}.")
    problems.raise_any()
    if not are_named(files):
        shared |= dict.fromkeys(TECHNIQUE, _ANY_OR_NONE)
    return shared, notes


def are_named(files: list[ScanFile]) -> bool:
    """Whether an entity that none of them has is known to be absent."""
    return any(file.has_bids_name for file in files)


def _by_label(name: str, entities: dict[ScanFile, dict[str, str]]) -> dict[str, list[ScanFile]]:
    """A tracer that is not recorded is no other tracer."""
    kinds = defaultdict(list)
    for file, of_file in entities.items():
        label = of_file.get(name, "")
        if name != "tracer":
            kinds[label.lower()].append(file)
        elif label:
            kinds[tracer_key(label)].append(file)
    return kinds


def shared_description(where: str, files: list[ScanFile]) -> dict[str, str]:
    """What all of their sidecars agree on."""
    values = _sidecar_values(files)
    problems = Problems()
    for key in sorted(DEFINING_KEYS & values.keys()):
        if len(values[key]) > 1:
            cause = f"the scans' sidecars differ in {key}: {listing(sorted(values[key]))}"
            problems.add(where, cause, "Use scans of one kind.")
    problems.raise_any()
    return {
        key: value
        for key in sorted(values)
        for value, count in values[key].items()
        if count == len(files)
    }


def technique_notes(files: list[ScanFile]) -> list[str]:
    """The settings in which the scans differ, other than those that make sites of them."""
    return [
        f"The scans differ in {key}, which may pass for a group effect: "
        f"{listing((f'{value} in {count}' for value, count in counts.most_common()), 4)}. "
        "To allow for it, name each protocol in a column `site`."
        for key, counts in sorted(_sidecar_values(files).items())
        if len(counts) > 1 and key not in SCANNER_KEYS
    ]


def _sidecar_values(files: list[ScanFile]) -> dict[str, Counter[str]]:
    values: dict[str, Counter[str]] = defaultdict(Counter)
    for file in files:
        for key, value in description_of(file.sidecar).items():
            values[key][value] += 1
    return values


def units_of(files: list[ScanFile]) -> str | None:
    """The units that most of the files state."""
    stated = sorted(str(units) for file in files if (units := file.sidecar.get("Units")))
    return max(stated, key=stated.count, default=None)

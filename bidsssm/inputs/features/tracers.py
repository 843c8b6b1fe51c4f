"""Which tracer a scan is of, however its name is written."""

import re

from bidsssm.core.errors import refusal
from bidsssm.inputs.scan_table import ScanFile

_ISOTOPES = "18f|f18|11c|c11|15o|o15|123i|99mtc"
_TRACERS = {
    "fdg": (
        "2?(18f)?(fdg|flu(oro?)?2?de?s?o(x|ss)[iy]d?glu[ck]os(e|a|io))|2deoxy2(18f)?fluorod?glucose"
    ),
    "florbetapir": "florbetapir|av45|fbp|amyvid",
    "florbetaben": "florbetaben|fbb|av1|neuraceq",
    "flutemetamol": "flutemetamol|fmm|flute|vizamyl",
    "flortaucipir": "flortaucipir|av1451|t807|ftp|tauvid",
    "pib": "pib|pittsburghcompoundb",
    "fdopa": "(f|fluorol?)?dopa",
    "fpcit": "fpcit|ioflupane|datscan",
    "fet": "fet|fluoroethyll?tyrosine",
    "flt": "flt|fluorol?thymidine",
    "mk6240": "mk6240|florquinitau",
    "pi2620": "pi2620",
    "nav4694": "nav4694|azd4694|flutafuranol",
    "fallypride": "fallypride",
    "fepe2i": "fepe2i",
    "psma1007": "psma1007",
    "ucbj": "ucbj",
    "raclopride": "raclopride",
    "methionine": "l?methionine",
    "pk11195": "r?pk11195",
    "water": "water|h2o|h215o",
}
KNOWN_TRACERS = frozenset(_TRACERS)
OF_BLOOD_FLOW = frozenset({"water"})
# In seconds. A header that names no tracer may still say which of these it is labelled with.
HALF_LIVES = {
    "fluorine-18": 6586,
    "carbon-11": 1222,
    "nitrogen-13": 598,
    "oxygen-15": 122,
    "gallium-68": 4063,
    "rubidium-82": 75,
    "copper-64": 45_720,
    "zirconium-89": 282_300,
    "iodine-124": 360_800,
    "germanium-68": 23_410_000,
}
_NOT_OF_FLUORINE = {
    **dict.fromkeys(("pib", "ucbj", "raclopride", "methionine", "pk11195"), "carbon-11"),
    "water": "oxygen-15",
}


def tracer_of(file: ScanFile) -> str | None:
    named = file.entities.get("tracer") or file.sidecar.get("TracerName") or ""
    return re.sub(r"[^0-9a-zA-Z]", "", str(named)) or None


def isotope_of(tracer: str) -> str:
    return _NOT_OF_FLUORINE.get(tracer_key(tracer), "fluorine-18")


def are_different_tracers(first: str, second: str) -> bool:
    """A name that we do not know may be another name for either."""
    keys = {tracer_key(first), tracer_key(second)}
    isotopes = keys & set(map(tracer_key, HALF_LIVES))
    if isotopes and (known := keys & KNOWN_TRACERS):
        return tracer_key(isotope_of(known.pop())) not in isotopes
    return len(keys) > 1 and keys <= KNOWN_TRACERS


def settled_tracer(where: object, given: str, in_header: object) -> str:
    """The user's name for a scan's tracer, unless its header contradicts that. Empty if neither
    has one."""
    recorded = str(in_header or "")
    if are_different_tracers(given, recorded):
        cause = f"is of {recorded} by its header, and not of {given}"
        raise refusal(where, cause, "Correct the tracer, or the list.")
    if given:
        return given
    return tracer_key(recorded).upper() if tracer_key(recorded) in KNOWN_TRACERS else recorded


def tracer_key(tracer: str) -> str:
    """The same for all the ways to write one tracer, such as 18FFDG and FDG (fludeoxyglucose)."""
    bare = re.sub(r"[^0-9a-z]", "", tracer.lower())
    for usual, names in _TRACERS.items():
        if re.fullmatch(rf"({_ISOTOPES}|{names})*({names})({_ISOTOPES}|{names})*", bare):
            return usual
    return re.sub(rf"^({_ISOTOPES})(?=.)|(?<=[a-z]{{3}})(18f|f18)$", "", bare)

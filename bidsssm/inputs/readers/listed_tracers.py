"""A column `tracer` in a caller's facts says it of each scan, as in the table of an import."""

from collections.abc import Sequence
from dataclasses import replace

from bidsssm.core.errors import ExitCode, Problems
from bidsssm.inputs.features.file_choice import files_by_scan
from bidsssm.inputs.features.tracers import are_different_tracers, tracer_of
from bidsssm.inputs.scan_table import ScanFile
from bidsssm.inputs.tables.facts import Facts


def with_listed_tracers(files: Sequence[ScanFile], facts: Facts) -> list[ScanFile]:
    """Those that record no tracer get the listed one. It is an error if all record another."""
    if not facts.holds("tracer"):
        return list(files)
    by_scan = files_by_scan(file for file in files if file.entities["suffix"] in ("pet", "tacs"))
    keys = list(by_scan)
    changed = {}
    problems = Problems()
    for key, listed in zip(keys, facts.text("tracer", keys).fillna(""), strict=True):
        if not listed:
            continue
        recorded = [tracer_of(file) or "" for file in by_scan[key]]
        if all(are_different_tracers(listed, tracer) for tracer in recorded):
            cause = f"is of {listed} by its facts, and otherwise of {recorded[0]}"
            problems.add(" ".join(key).strip(), cause, "Correct one of them.", ExitCode.USAGE)
        for file in by_scan[key]:
            if not tracer_of(file):
                sidecar = file.sidecar | {"TracerName": listed}
                changed[file] = replace(file, read_sidecar=sidecar.copy)
    problems.raise_any()
    return [changed.get(file, file) for file in files]

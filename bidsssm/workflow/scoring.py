"""What a participant-level step does."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bidsssm.analysis import deviations, flag_follow_ups, score_new
from bidsssm.core.cohort import DATE, DEVICE, shown_facts
from bidsssm.core.errors import ExitCode, Problems
from bidsssm.core.spaces import VoxelSpace
from bidsssm.images.preparation import ScanStore
from bidsssm.inputs.dates import certain, read_dates
from bidsssm.inputs.features.feature_set import uris_by_scan
from bidsssm.inputs.files import read_json
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.new_scans import NewScans
from bidsssm.model.schema import FittedModel
from bidsssm.outputs.naming import Names
from bidsssm.outputs.writer import write_deviation, write_person_scores
from bidsssm.report.parts import write_table
from bidsssm.report.sections.person import person_page
from bidsssm.report.sections.score_line import outcome_line
from bidsssm.report.sections.scored import Scored
from bidsssm.workflow.deriving import write_normalised
from bidsssm.workflow.job import FILES
from bidsssm.workflow.steps import Workspace


class Scoring(NamedTuple):
    model: FittedModel
    scans: NewScans
    earlier: "EarlierScores"


class EarlierScores(NamedTuple):
    """These people's rows from this model in the output folder."""

    staying: list[pd.Series]  # of other sessions, and those that the group level wrote
    namesakes: list[pd.Series]  # of another dataset's scans, which this run would replace


def score_people(workspace: Workspace, scorings: list[Scoring]) -> None:
    root, results, lines = (
        workspace.folder / FILES,
        dict[str, list[Scored]](),
        list[tuple[str, str]](),
    )
    for scoring in scorings:
        for person, result, own in _scored(scoring, root, workspace.store):
            results.setdefault(person, []).append(result)
            lines += own
    pages = []
    for person, scored in results.items():
        page, tables = person_page(person, scored)
        pages.append(page)
        for result in scored:
            names = Names.of(result.model.name, result.model.recipes)
            for table in tables[result.model.name]:
                write_table(
                    table,
                    root / names.of_person(person, result.row["session_id"], "stats", table.key),
                )
    workspace.save("people", (pages, lines))


def _scored(
    scoring: Scoring, root: Path, store: ScanStore
) -> Iterator[tuple[str, Scored, list[tuple[str, str]]]]:
    """Write one model's files, and give each person's latest result with a line for each scan."""
    model, scans, (existing, namesakes) = scoring
    scores, data = score_new(model, scans, store)
    scores, keys = flag_follow_ups(model, scores, existing), [*scans.keys, *scans.refused]
    sources = uris_by_scan(scans.sets) + [[]] * len(scans.refused)
    write_person_scores(root, model, scores, facts=scans.facts, sources=sources)
    for found in scans.sets:
        write_normalised(root, found, keys, scores, store)
    maps = list(deviations(model, scans, scores, data)) if data else []
    for key, deviation, uris in zip(keys, maps, sources, strict=False):
        if deviation and isinstance(model.space, VoxelSpace):
            write_deviation(root, model, key, deviation, uris)
    acquired = shown_facts(scans.facts.filter([DATE, DEVICE]))
    described = scores.join(acquired)
    rows = {key: described.iloc[at] for at, key in enumerate(keys)}
    _check_namesakes(rows, namesakes)
    rows = _with_existing(rows, existing)
    written = {key: str(row.get("scan_date")) for key, row in rows.items()}
    readings = read_dates(written.values())
    dates = {key: date for key, cell in written.items() if (date := certain(readings[cell]))}
    timeline = scans.timeline.with_dates(dates)
    for person in scans.people:
        own = timeline.in_order(key for key in rows if key[0] == person)
        latest = [key for key in own if key in keys][-1]
        sessions = pd.DataFrame([rows[key] for key in own]).infer_objects().reset_index(drop=True)
        sessions["date"] = pd.Series([dates.get(key) for key in own], dtype="datetime64[s]")
        result = Scored(model, sessions, rows[latest], timeline.knows(own), pd.Series())
        if data and latest in scans.keys:
            at = scans.keys.index(latest)
            result = replace(
                result,
                facts=scans.facts.iloc[at],
                scan=(data, at),
                volume=scans.sets[0].volume(at, store),
                deviation=maps[at],
            )
        yield (
            person,
            result,
            [(rows[key]["status"], outcome_line(model, rows[key])) for key in own if key in keys],
        )


def _is_same_scan(old: pd.Series, new: pd.Series) -> bool:
    telling = "score" if "score" in old else "residual_rms"
    then, now = (float(row.get(telling, np.nan)) for row in (old, new))
    return bool(np.allclose(then, now, rtol=1e-4, atol=1e-6, equal_nan=True))


def _check_namesakes(rows: dict[Key, pd.Series], namesakes: list[pd.Series]) -> None:
    """Two clinics each have a sub-01. A dataset that was only moved gives the same scores."""
    problems = Problems()
    for old in namesakes:
        key = (old["participant_id"], old["session_id"])
        if not _is_same_scan(old, rows[key]):
            cause = "would replace the result of another dataset's scan with the same label"
            remedy = "Score this dataset into another output folder."
            problems.add(" ".join(key).strip(), cause, remedy, ExitCode.USAGE)
    problems.raise_any()


def _with_existing(rows: dict[Key, pd.Series], existing: list[pd.Series]) -> dict[Key, pd.Series]:
    """The group level's row stands, provided that it is of the same scan."""
    problems = Problems()
    for old in existing:
        key = (old["participant_id"], old["session_id"])
        if key in rows and not _is_same_scan(old, rows[key]):
            cause = "is not the scan that the group level scored into this output folder"
            remedy = "Rerun the group level, or score into another folder."
            problems.add(" ".join(key).strip(), cause, remedy)
        rows[key] = (
            old.combine_first(rows[key].filter(["scan_date", "scanner"])) if key in rows else old
        )
    problems.raise_any()
    return rows


def existing_scores(
    model: FittedModel,
    scans: NewScans,
    output_dir: Path,
    of_group: Collection[str],
    moved: Collection[Path],
) -> EarlierScores:
    names = Names.of(model.name, model.recipes)
    earlier = EarlierScores([], [])
    fresh = {names.of_person(*key, "scores") for key in (*scans.keys, *scans.refused)}
    datasets = _datasets_of(uri for uris in uris_by_scan(scans.sets) for uri in uris)
    for person in scans.people:
        for path in sorted((output_dir / person).rglob(f"*_desc-{model.name}_scores.tsv")):
            relative = path.relative_to(output_dir)
            sidecar = read_json(path.with_suffix(".json"))
            if relative.parent in moved or sidecar.get("ModelChecksum") != model.checksum:
                continue
            sources = _datasets_of(sidecar.get("Sources", []))
            if relative.with_suffix("") not in fresh or relative.as_posix() in of_group:
                earlier.staying.append(_row_of(path, sidecar))
            elif sources and datasets and sources.isdisjoint(datasets):
                earlier.namesakes.append(_row_of(path, sidecar))
    return earlier


def _datasets_of(uris: Iterable[str]) -> set[str]:
    return {uri.rpartition(":")[0] for uri in uris}


def _row_of(path: Path, sidecar: dict[str, Any]) -> pd.Series:
    labels = {"group": str, "decision": str}
    table = pd.read_csv(path, sep="\t", dtype=labels, na_values="n/a", keep_default_na=False)
    facts = {name: sidecar.get("Facts", {}).get(name) for name in ("scan_date", "scanner")}
    table = table.astype({"session_id": object}).fillna({"session_id": ""})
    return table.assign(**facts).iloc[0]

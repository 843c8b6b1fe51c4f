"""Whether new scores belong with those that an output folder holds already."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bidsssm.core.cohort import OF_A_VISIT, shown_facts
from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.inputs.dates import date_of
from bidsssm.inputs.features.feature_set import uris_by_scan
from bidsssm.inputs.files import read_json
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.identity import StatedPerson, check_identities
from bidsssm.model.schema import FittedModel
from bidsssm.outputs.naming import Names
from bidsssm.outputs.publishing import GROUP, LEDGERS, check_finished, read_ledger
from bidsssm.pipeline.new_scans import NewScans
from bidsssm.pipeline.person_outputs import EarlierScores


class EarlierScan(NamedTuple):
    key: Key
    folder: Path  # within the output folder
    sources: list[str]
    facts: dict[str, Any]


def earlier_scans(output_dir: Path, person: str) -> Iterator[EarlierScan]:
    """One for each scan and model, from their own sidecars: users edit `scores.tsv`."""
    for path in sorted((output_dir / person).rglob("*_scores.json")):
        folder = path.parent.relative_to(output_dir)
        session = next((part for part in folder.parts if part.startswith("ses-")), "")
        sidecar = read_json(path)
        yield EarlierScan(
            (person, session), folder, sidecar.get("Sources", []), sidecar.get("Facts", {})
        )


def moved_scans(output_dir: Path, scans: NewScans, roots: Mapping[str, Path]) -> set[Path]:
    """The folders of results whose scan has since moved into a session, as --append moves it."""

    def is_gone(uri: str) -> bool:
        dataset, _, name = uri.removeprefix("bids:").partition(":")
        return dataset in roots and not os.path.lexists(roots[dataset] / name)

    moved = {
        earlier.folder
        for person in {person for person, session in scans.keys if session}
        for earlier in earlier_scans(output_dir, person)
        if not earlier.key[1] and any(map(is_gone, earlier.sources))
    }
    of_group = {Path(name).parent for name in read_ledger(output_dir, GROUP).files} if moved else ()
    if stale := sorted(folder.parts[0] for folder in moved.intersection(of_group)):
        cause = f"holds group results from before the scans of {listing(stale)} had a session"
        remedy = "Run the group level again, or score into another folder."
        raise refusal(output_dir, cause, remedy, ExitCode.USAGE)
    return moved


def check_people(output_dir: Path, scans: NewScans, moved: Collection[Path]) -> None:
    """Each person's scans, of this run and of earlier ones, must be able to be one person's."""
    facts = shown_facts(scans.facts).to_dict("index")
    stated = [StatedPerson.of(key, facts[row]) for row, key in enumerate(scans.keys)]
    sources = dict(zip(scans.keys, uris_by_scan(scans.sets), strict=True))
    dates: dict[Key, datetime] = {}
    for person in scans.people:
        for earlier in earlier_scans(output_dir, person):
            # A scan that is scored again may have had its facts corrected.
            is_scored_again = earlier.key in sources and _may_be_one_scan(
                earlier.sources, sources[earlier.key]
            )
            if is_scored_again or earlier.folder in moved:
                continue
            stated.append(StatedPerson.of(earlier.key, earlier.facts, f"in {output_dir}"))
            if date := date_of(str(earlier.facts.get("scan_date"))):
                dates[earlier.key] = date
    remedy = (
        "Give each person their own identifier. If a fact is wrong, correct it in the table or "
        "with --fact, and score that scan again."
    )
    check_identities(stated, scans.timeline.with_dates(dates), remedy)


def _may_be_one_scan(earlier: list[str], now: list[str]) -> bool:
    """A row of a table has no source to tell by."""
    return not earlier or not now or not set(earlier).isdisjoint(now)


def check_models(
    output_dir: Path, models: Sequence[FittedModel], people: Mapping[str, Collection[str]]
) -> None:
    """A name stands for one model in a folder. `people` are those whom each is about to score."""
    check_finished(output_dir)
    derived_here = read_ledger(output_dir, GROUP).models
    problems = Problems()
    for model in models:
        name = model.name
        if derived_here.get(name, model.checksum) != model.checksum:
            cause = f"is not the model named {name} that was derived in {output_dir}"
        elif other := _scored_by_a_namesake(output_dir, model, people.get(name)):
            cause = f"is not the model named {name} that scored {other} in {output_dir}"
        else:
            continue
        problems.add(f"Model {name}", cause, "Score it into another output folder.", ExitCode.USAGE)
    problems.raise_any()


def _scored_by_a_namesake(
    output_dir: Path, model: FittedModel, renewed: Collection[str] | None
) -> str | None:
    """Someone whose result would stay beside the new ones. The others agree with the first."""
    if renewed is None:
        return None
    for path in (output_dir / LEDGERS).glob("sub-*.json"):
        person = path.stem
        if person not in renewed and (output_dir / person).is_dir():
            for name, checksum in read_ledger(output_dir, person).models.items():
                if name.lower() == model.name.lower():
                    return person if checksum != model.checksum else None
    return None


def earlier_scores(
    output_dir: Path, scans: NewScans, of_group: Collection[str], moved: Collection[Path]
) -> EarlierScores:
    """`of_group` are the files that the group level wrote, and `moved` is from `moved_scans`."""
    model = scans.model
    names = Names.of(model.name, model.recipes)
    earlier = EarlierScores([], [])
    renewed = {names.of_person(*key, "scores") for key in (*scans.keys, *scans.refused)}
    datasets = _datasets_of(uri for uris in uris_by_scan(scans.sets) for uri in uris)
    for person in scans.people:
        for path in sorted((output_dir / person).rglob(f"*_desc-{model.name}_scores.tsv")):
            relative = path.relative_to(output_dir)
            sidecar = read_json(path.with_suffix(".json"))
            if relative.parent in moved or sidecar.get("ModelChecksum") != model.checksum:
                continue
            sources = _datasets_of(sidecar.get("Sources", []))
            if relative.with_suffix("") not in renewed or relative.as_posix() in of_group:
                earlier.staying.append(_row_of(path, sidecar))
            elif sources and datasets and sources.isdisjoint(datasets):
                earlier.namesakes.append(_row_of(path, sidecar))
    return earlier


def _datasets_of(uris: Iterable[str]) -> set[str]:
    return {uri.rpartition(":")[0] for uri in uris}


def _row_of(path: Path, sidecar: dict[str, Any]) -> pd.Series:
    labels = {"group": str, "decision": str}
    table = pd.read_csv(path, sep="\t", dtype=labels, na_values="n/a", keep_default_na=False)
    facts = {name: sidecar.get("Facts", {}).get(name) for name in OF_A_VISIT.values()}
    table = table.astype({"session_id": object}).fillna({"session_id": ""})
    return table.assign(**facts).iloc[0]

"""When each analysed scan was made, from the columns of dates and BIDS's tables of scans."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bidsssm.core.errors import InputError
from bidsssm.core.features import long_names
from bidsssm.inputs.dates import Readings, certain, placeholders, read_dates
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.timeline import Timeline

# The BIDS entities of each analysed scan, with its datatype. A row of a table has none.
Entities = Mapping[Key, Mapping[str, str]]

_OF_PET = {"petdate", "petscandate", "dateofpet"}
_OF_MRI = {"mridate", "mrdate", "mriscandate", "dateofmri"}
_OF_THE_SCAN = {"scandate", "dateofscan", "acqdate", "acquisitiondate", "imagingdate"}
_OF_THE_VISIT = {
    *("acqtime", "date", "sessiondate", "studydate"),
    *("examdate", "dateofexam", "visitdate", "dateofvisit"),
}
_OF_A_DATATYPE = {"pet": _OF_PET, "anat": _OF_MRI, "perf": _OF_MRI, "dwi": _OF_MRI}
_TELL_SCANS_APART = ("tracer", "task", "acquisition", "reconstruction", "run")


def is_date_column(name: str) -> bool:
    return header_key(name) in _OF_PET | _OF_MRI | _OF_THE_SCAN | _OF_THE_VISIT


def dates_a_pet_scan(name: str) -> bool:
    return header_key(name) in _OF_PET | _OF_THE_SCAN


def read_timeline(
    facts: Facts,
    acquisition_times: Mapping[Key, Mapping[str, str]],
    keys: Sequence[Key],
    entities: Entities,
    stated: tuple[str, ...],
) -> Timeline:
    """The nearest source counts. The date of another scan of the session gives only its order."""
    columns = _date_columns(facts, keys)
    listed = _listed_scans(acquisition_times, keys)
    readings = {}
    dates = {}
    for key in keys:
        analysed = entities.get(key, {})
        modality = _OF_A_DATATYPE.get(analysed.get("datatype", ""))
        scans = listed.get(key, {})
        sources_of_this_scan = (
            _in_columns(columns, key, modality or set()),
            _in_columns(columns, key, _OF_THE_SCAN),
            _of_scans(times for name, times in scans.items() if _may_be(name, analysed)),
            _in_columns(columns, key, _OF_THE_VISIT),
            # A table does not say whether its measures are of the PET or of the MRI.
            None if modality else _in_columns(columns, key, _OF_PET | _OF_MRI),
        )
        other_sources = (_in_columns(columns, key, _OF_PET | _OF_MRI), _of_scans(scans.values()))
        of_this_scan = _first(sources_of_this_scan)
        of_another = _first(other_sources)
        if of_this_scan is not None:
            readings[key] = of_this_scan
            dates[key] = certain(of_this_scan)
        elif of_another is not None:
            readings[key] = of_another
    days = {key: certain(forms) for key, forms in readings.items()}
    withheld = placeholders({key: date for key, date in days.items() if date})
    return Timeline(
        dates={key: date for key, date in dates.items() if date and key not in withheld},
        readings={key: readings[key] for key in readings if key not in withheld},
        stated=stated,
    )


def _first(sources: Iterable[Readings | None]) -> Readings | None:
    return next((source for source in sources if source is not None), None)


def _date_columns(facts: Facts, keys: Sequence[Key]) -> dict[str, dict[Key, Readings]]:
    columns = {}
    for column in filter(is_date_column, facts.columns):
        with suppress(InputError):  # labels may still give the order
            cells = facts.text(column, keys).dropna()
            readings = read_dates(cells)
            columns[header_key(column)] = {
                keys[row]: readings[cell] for row, cell in zip(cells.index, cells, strict=True)
            }
    return columns


def _in_columns(
    columns: dict[str, dict[Key, Readings]], key: Key, names: set[str]
) -> Readings | None:
    """Columns of equal standing are each a possible reading. None if all of them are empty."""
    filled = {name: cells[key] for name, cells in columns.items() if name in names and key in cells}
    if not filled:
        return None
    return {
        f"{name}: {form}": date
        for name, readings in filled.items()
        for form, date in readings.items()
    }


def _listed_scans(
    acquisition_times: Mapping[Key, Mapping[str, str]], keys: Sequence[Key]
) -> dict[Key, dict[str, Readings]]:
    cells = {key: acquisition_times[key] for key in keys if key in acquisition_times}
    readings = read_dates(cell for files in cells.values() for cell in files.values())
    return {
        key: {name: readings[cell] for name, cell in files.items()} for key, files in cells.items()
    }


def _may_be(filename: str, analysed: Mapping[str, str]) -> bool:
    """Whether a row of `_scans.tsv` can be the raw scan behind the analysed one."""
    path = Path(filename)
    listed = long_names(dict(re.findall(r"_([a-z]+)-([^_.]+)", path.name)))
    listed["datatype"] = path.parent.name
    return all(
        listed[name].lower() == analysed[name].lower()
        for name in ("datatype", *_TELL_SCANS_APART)
        if name in listed and name in analysed
    )


def _of_scans(scans: Iterable[Readings]) -> Readings | None:
    """Where several scans could be the one, it lies between the first and the last of them."""
    each = list(scans)
    if not each:
        return None
    dates = [date for readings in each for date in readings.values()]
    return {"first": min(dates), "last": max(dates)} if dates else {}

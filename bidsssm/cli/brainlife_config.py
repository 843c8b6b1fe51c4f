"""Brainlife's config.json, as the arguments of `bidsssm-import` and `bidsssm`."""

from pathlib import Path
from typing import Any

import pandas as pd

from bidsssm.core.errors import ExitCode, Problems, refusal, require_file, suggestion
from bidsssm.inputs.files import read_json
from bidsssm.inputs.loose.import_settings import IMAGE_KINDS
from bidsssm.methods.registry import METHOD_FOR_CONTROLS

CONFIG = Path("config.json")
_OF_IMPORT = ("space", "kind", "tracer", "smoothed_fwhm", "orientation")
_OF_RUN = (
    "study",
    "group_column",
    "outcome",
    "site_column",
    "family_column",
    "name",
    "smooth_fwhm",
    "template",
    "random_seed",
    "nprocs",
)
_FILES = ("model", "tables")
# Brainlife's forms have no lists, so these are typed with commas.
_LISTS = ("case", "control", "derive_on", "covariates", "exclude", "reading_reference")
_OF_AN_EXPORT = ("model", "series", "tracer", "smoothed_fwhm", "nprocs")
_SWITCHES = (METHOD_FOR_CONTROLS,)
_KEYS = ("images", "export", "series", "site", *_SWITCHES, *_OF_IMPORT, *_OF_RUN, *_FILES, *_LISTS)

Config = dict[str, Any]


def read_config() -> Config:
    """Without the fields that were left blank."""
    require_file(CONFIG)
    config = read_json(CONFIG)
    problems = Problems()
    for key in config:
        if key not in _KEYS and not key.startswith("_"):
            problems.add(
                CONFIG, f"has the unknown key '{key}'", suggestion(key, _KEYS), ExitCode.USAGE
            )
    problems.raise_any()
    return {key: value for key, value in config.items() if value not in (None, "", [])}


def scans_table(config: Config) -> pd.DataFrame:
    """Brainlife lists the files under their key, and their owners in `_inputs`, in one order."""
    images = _items(config.get("images", []))
    records = [entry for entry in config.get("_inputs", []) if "images" in entry.get("keys", ())]
    remedy = "Map the key `images` to the App's image input, and let Brainlife write this file."
    if not images or len(images) != len(records):
        cause = f"has {len(images)} `images`, and `_inputs` describes {len(records)}"
        raise refusal(CONFIG, cause, remedy, ExitCode.USAGE)
    rows = []
    for image, record in zip(map(Path, images), records, strict=True):
        if record.get("subdir") and f"/{record['subdir']}/" not in f"/{image}":
            cause = f"is not in '{record['subdir']}', as its entry in `_inputs` says it is"
            raise refusal(image, cause, remedy, ExitCode.USAGE)
        meta = record.get("meta", {})
        rows.append(
            {
                "participant_id": meta.get("subject", ""),
                "session_id": meta.get("session", ""),
                "tracer": meta.get("TracerName", ""),
                "image": image.absolute(),
            }
        )
    return pd.DataFrame(rows, dtype=object)


def import_options(config: Config) -> list[str]:
    return [f"{_flag(key)}={config[key]}" for key in _OF_IMPORT if key in config]


def level_and_options(config: Config) -> list[str]:
    words = ["participant" if "model" in config else "group"]
    words += [f"{_flag(key)}={config[key]}" for key in _OF_RUN if key in config]
    words += [_flag(key) for key in _SWITCHES if config.get(key) is True]
    for key in (*_FILES, *_LISTS):
        if key not in config:
            continue
        typed = key in _LISTS and isinstance(config[key], str)
        values = config[key].split(",") if typed else _items(config[key])
        words += [_flag(key), *(str(value).strip() for value in values)]
    if "kind" in config and not {"model", "study"} & config.keys():
        words += ["--select", f"suffix={IMAGE_KINDS[config['kind']]['suffix']}"]
    return words


def scoring_arguments(config: Config) -> list[str]:
    """Those of `bidsssm-score`, for a task that has a DICOM `export`."""
    if "model" not in config or config.keys() & {"images", "tables"}:
        remedy = "Give it a `model`, and neither `images` nor `tables`."
        raise refusal(CONFIG, "has an `export`, which can only be scored", remedy, ExitCode.USAGE)
    words = [str(Path(path).absolute()) for path in _items(config["export"])]
    for key in _OF_AN_EXPORT:
        if key in config:
            words += [_flag(key), *map(str, _items(config[key]))]
    return words


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]

"""What the app wrote into an output folder: one ledger for the group, and one for each person."""

import hashlib
from pathlib import Path

from pydantic import ValidationError

from bidsssm.core.errors import ExitCode, refusal
from bidsssm.core.frozen import Record

GROUP = "group"
LEDGERS = "logs/written"


class Ledger(Record):
    files: dict[str, str]  # digests by path
    models: dict[str, str]  # checksums by name


def read_ledger(output_dir: Path, owner: str) -> Ledger:
    path = output_dir / LEDGERS / f"{owner}.json"
    try:
        return Ledger.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return Ledger(files={}, models={})
    except (OSError, ValidationError):
        cause = "cannot be read, so it is not known which files may be replaced"
        remedy = "Restore it, or choose a new output folder."
        raise refusal(path, cause, remedy, ExitCode.CANNOT_WRITE) from None


def digest_of(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""Opening the small files that users give us, with refusals that name the file."""

from pathlib import Path

from bidsssm.core.errors import ExitCode, refusal


def require_file(path: Path) -> None:
    if path.is_symlink() and not path.exists():
        remedy = f"In a DataLad dataset, run: datalad get {path}"
        raise refusal(path, "is a link to a file that is absent", remedy, ExitCode.MISSING_INPUT)
    if not path.is_file():
        raise refusal(path, "there is no such file", "Check the path.", ExitCode.MISSING_INPUT)


def read_text(path: Path) -> str:
    require_file(path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        remedy = "Save it with the UTF-8 encoding (in Excel: 'CSV UTF-8', or .xlsx for a table)."
        raise refusal(path, "is not UTF-8 text", remedy) from None
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
        raise refusal(path, cause, "Check its permissions.", ExitCode.MISSING_INPUT) from None

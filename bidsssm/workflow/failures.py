"""Why a run stops, when the inputs are not at fault."""

import errno
import os
import re
from collections.abc import Iterable
from pathlib import Path

from bidsssm.core.errors import ExitCode, InputError, listing, refusal

_OF_WRITING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)


class StepError(Exception):
    """Its message is all that there is to show, with the step's own traceback if it has one."""


def cannot_write(where: object, reason: object) -> InputError:
    remedy = "Free some space or check the permissions, then run the same command to resume."
    return refusal(where, f"cannot be written ({reason})", remedy, ExitCode.CANNOT_WRITE)


def write_failure(trace: str, folder: Path) -> InputError | None:
    """Read from a traceback, since text is all that nipype hands on of an error."""
    for number in map(int, re.findall(r"Error: \[Errno (\d+)\]", trace)):
        if number in _OF_WRITING:
            return cannot_write(folder, os.strerror(number))
    # NumPy reports a short write with no error number.
    if re.search(r"OSError: .*\d+ requested and \d+ written", trace):
        return cannot_write(folder, os.strerror(errno.ENOSPC))
    return None


def killed(labels: Iterable[str], limits: str = "memory") -> StepError:
    return StepError(
        f"Stopped during: {listing(labels)}.\nA process was ended, most likely for lack of "
        f"{limits}. Give the job more, or say with --mem what it has; finished steps are kept."
    )

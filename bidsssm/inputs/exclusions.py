"""The people and the scans that a user leaves out."""

import re
from collections.abc import Sequence

from bidsssm.core.errors import ExitCode, Problems
from bidsssm.inputs.identifiers import Key, bids_id, loose_form


class Exclusions:
    """Entries such as `sub-01`, `01` or `sub-01_ses-2`. Call it with a key."""

    def __init__(self, entries: Sequence[str]) -> None:
        self._meanings: dict[str, Key] = {}
        for entry in entries:
            person, _, session = re.sub(r"[ /]ses-", "_ses-", entry).partition("_ses-")
            self._meanings[entry] = (
                loose_form(bids_id("sub", person)),
                loose_form(bids_id("ses", session)),
            )
        self.matched: set[Key] = set()
        self._used: set[str] = set()

    def __call__(self, key: Key) -> bool:
        participant_id, session_id = key
        for entry, (person, session) in self._meanings.items():
            if loose_form(participant_id) == person and session in ("", loose_form(session_id)):
                self.matched.add(key)
                self._used.add(entry)
        return key in self.matched

    def check(self, problems: Problems) -> None:
        """An entry that has left nobody out is a typo."""
        for entry in sorted(self._meanings.keys() - self._used):
            remedy = "Write it as sub-01, or as sub-01_ses-2 for one session."
            problems.add("exclude", f"'{entry}' is nobody in this dataset", remedy, ExitCode.USAGE)

"""The scanners or sites of a cohort, and finding a new scan's among them."""

import re
import unicodedata
from collections.abc import Callable

from bidsssm.core.records import Record

# Settings of one reconstruction. They make sites only of a cohort in which they differ.
PROTOCOL_KEYS = ("ReconFilterSize", "ReconMethodParameterValues")
SCANNER_KEYS = ("Manufacturer", "ManufacturersModelName", "ReconMethodName", *PROTOCOL_KEYS)
_PLACE = re.compile(r"(site|centre|center)[\W_]*(id|name|code)?", re.IGNORECASE)
# As the makers write their names in DICOM, and as converters shorten them.
_MAKERS = {
    "siemens": ("siemenshealthineers", "siemenshealthcare", "siemensmedicalsolutions"),
    "ge": ("gemedicalsystems", "gehealthcare", "gems", "generalelectric"),
    "philips": ("philipsmedicalsystems", "philipshealthcare"),
    "canon": ("canonmedicalsystems", "canonmec"),
    "toshiba": ("toshibamec",),
    "uih": ("unitedimaging", "unitedimaginghealthcare"),
}


def scanner_key(source: str, written: str) -> str:
    """What the spellings of one scanner or site share. `source` is a column or a sidecar's key."""
    letters = unicodedata.normalize("NFKD", written).casefold()
    text = "".join(letter for letter in letters if not unicodedata.combining(letter))
    text = re.sub(r"(?<=[a-z])\.", "", text)  # as in U.M.C.G.
    if source not in SCANNER_KEYS:
        # A column of numbers with a gap is often saved as floats. Sites 1-11 and 11-1 stay two.
        whole_number = re.fullmatch(r"0*(\d+)(\.0+)?", text.strip())
        return whole_number[1] if whole_number else " ".join(text.replace("_", " ").split())
    return device_key(text)


def device_key(written: str) -> str:
    """The same for a maker, a model or the two in a row, whichever converter spelt them."""
    words = re.sub(r"[\s_,-]+", "", written.casefold())
    for maker, spellings in _MAKERS.items():
        words = re.sub(f"^({'|'.join(spellings)})", maker, words)
    return words


def _very_spelling(source: str, written: str) -> str:
    return written.casefold()


def _agrees(
    signature: dict[str, str],
    stated: dict[str, str],
    spelling: Callable[[str, str], str],
    silence: str | None,
) -> bool:
    """`silence` stands in for what a scan does not state. None agrees with any value."""
    return all(
        stated.get(key, silence) in (spelling(key, value), None) for key, value in signature.items()
    )


class Site(Record):
    """`signatures` has what is recorded of each scanner in it, by column or sidecar key."""

    name: str
    signatures: tuple[dict[str, str], ...]


class Sites(Record):
    known: tuple[Site, ...] = ()
    told_by: tuple[str, ...] = ()  # the columns and sidecar keys that differ between them
    confounded: bool = False  # no site has what is to be told apart
    # The columns and sidecar keys that were found to say nothing of the scanner, or were not to be
    # heeded. None where a scan is not asked for more than the sites have, as in a model of tables.
    unheeded: tuple[str, ...] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """Of several sites. One alone needs no name."""
        return tuple(site.name for site in self.known) if len(self.known) > 1 else ()

    @property
    def recorded(self) -> list[str]:
        """The columns and sidecar keys of which any site has a value."""
        signatures = [signature for site in self.known for signature in site.signatures]
        return list(dict.fromkeys(key for signature in signatures for key in signature))

    def of(self, recorded: dict[str, str]) -> str | None:
        """The one site that nothing recorded of a scan contradicts, if there is just one."""
        # A stored model may hold two spellings as two sites, so the very spelling comes first.
        for spelling in (_very_spelling, scanner_key):
            stated = {key: spelling(key, value) for key, value in recorded.items()}
            # Derivation scans that lacked a value form a site of their own, which has it as empty.
            for silence in (None, ""):
                names = {
                    site.name
                    for site in self.known
                    if any(_agrees(each, stated, spelling, silence) for each in site.signatures)
                }
                if len(names) == 1:
                    return names.pop()
        return self._by_device(recorded)

    def is_among_several(self, recorded: dict[str, str]) -> bool:
        """Whether a scan may well be from one of the sites, but too little says which."""
        stated = {key: scanner_key(key, value) for key, value in recorded.items()}
        signatures = (signature for site in self.known for signature in site.signatures)
        is_possible = any(_agrees(each, stated, scanner_key, None) for each in signatures)
        return is_possible and self.of(recorded) is None

    def _by_device(self, recorded: dict[str, str]) -> str | None:
        """Where a column names the scanner that the model has from headers, or the reverse."""
        names = {
            site.name
            for site in self.known
            for signature in site.signatures
            if not signature.keys() & recorded.keys()
            and _spellings(signature) & _spellings(recorded)
        }
        return names.pop() if len(names) == 1 else None

    def not_comparable(self, recorded: dict[str, str]) -> list[str]:
        """What names a scan's scanner or, failing that, its site, if the model cannot confirm it.

        A site that the model knows may have a new scanner, and may give it the old one's label.
        """
        if self.unheeded is None:
            return []
        heeded = {key: value for key, value in recorded.items() if key not in self.unheeded}
        of_header = {key: heeded[key] for key in SCANNER_KEYS[:2] if key in heeded}
        places = {key: heeded[key] for key in heeded if is_a_place(key)}
        named = of_header or devices_in(heeded) or places
        # What another site records says nothing of the scanner at this one.
        its_site = self.of(recorded)
        sites = [site for site in self.known if its_site in (site.name, None)]
        for signature in (signature for site in sites for signature in site.signatures):
            if signature.keys() & named.keys() or _spellings(signature) & _spellings(named):
                return []
        return list(named.values())


def is_a_place(key: str) -> bool:
    return bool(_PLACE.fullmatch(key))


def devices_in(record: dict[str, str]) -> dict[str, str]:
    """Without the site, and without the settings of a reconstruction."""
    return {
        key: value
        for key, value in record.items()
        if key not in SCANNER_KEYS[2:] and not is_a_place(key)
    }


def _spellings(record: dict[str, str]) -> set[str]:
    """By which a column and a header can name the same scanner. A maker alone is not enough."""
    devices = devices_in(record)
    maker = devices.pop("Manufacturer", "")
    return {device_key(start + name) for name in devices.values() if name for start in ("", maker)}

"""Simulated FreeSurfer volumes, diffusion and iron measures, and clinical scores."""

import numpy as np

# Mean in mm³, and the relative change at typical severity.
_STRUCTURES = {
    "Lateral-Ventricle": (11000, 0.15),
    "Inf-Lat-Vent": (450, 0.3),
    "Cerebellum-Cortex": (52000, 0),
    "Thalamus": (7200, -0.02),
    "Caudate": (3500, -0.03),
    "Putamen": (4700, -0.13),
    "Pallidum": (1900, 0),
    "Hippocampus": (3900, -0.05),
    "Amygdala": (1550, -0.05),
    "Accumbens-area": (480, -0.04),
}
_NUCLEI = ("nigra", "red_nucleus", "putamen", "caudate", "pallidum", "dentate", "pons")
# Mean, relative SD, and the relative change in the nuclei that have one.
_MAPS: dict[str, tuple[float, float, dict[str, float]]] = {
    "fa": (0.42, 0.07, {"nigra": -0.11}),
    "md": (0.8, 0.06, {"putamen": 0.04}),
    "r2star": (30, 0.1, {"nigra": 0.2}),
}


def aseg_stats(rng: np.random.Generator, severity: float) -> str:
    """The text of one person's aseg.stats."""
    head = rng.lognormal(0, 0.09)
    lines = [
        "# Simulated by bidsssm-demo",
        "# Measure EstimatedTotalIntraCranialVol, eTIV, Estimated Total Intracranial Volume, "
        f"{1.5e6 * head:.1f}, mm^3",
        "# ColHeaders Index SegId NVoxels Volume_mm3 StructName",
    ]
    for name, (mean, change) in _STRUCTURES.items():
        spread = 0.25 if "Vent" in name else 0.06
        size = mean * head * rng.lognormal(change * severity, spread)
        for side in ("Left", "Right"):
            volume = size * rng.lognormal(0, spread / 2)
            number = len(lines) - 2
            lines.append(f"{number} {number} {volume:.0f} {volume:.1f} {side}-{name}")
    return "\n".join([*lines, ""])


def nuclei_measures(rng: np.random.Generator, severity: float) -> dict[str, float]:
    measures = {}
    for kind, (mean, spread, changes) in _MAPS.items():
        shared = rng.normal(0, spread / 2)
        for nucleus in _NUCLEI:
            shift = shared + changes.get(nucleus, 0) * severity
            measures[f"{kind}_{nucleus}"] = round(mean * rng.lognormal(shift, spread), 4)
    return measures


def time_to_dementia(rng: np.random.Generator, severity: float) -> dict[str, object]:
    """A patient's follow-up, which ends with dementia or else after three to eight years."""
    until_dementia = rng.exponential(60 * np.exp(-3 * (severity - 1)))
    until_the_end = rng.uniform(36, 96)
    months = max(1, round(min(until_dementia, until_the_end)))
    return {"months": months, "dementia": int(until_dementia <= until_the_end)}


def clinical_facts(
    rng: np.random.Generator, severity: float, *, patient: bool
) -> dict[str, object]:
    return {
        "age": round(rng.normal(63, 8)),
        "sex": str(rng.choice(["F", "M"])),
        "mmse": int(np.clip(round(rng.normal(28.8 - 2.2 * severity, 1.4)), 0, 30)),
        "updrs": max(1, round(rng.normal(8 + 20 * severity, 7))) if patient else None,
        "duration": max(0.5, round(rng.normal(1 + 6 * severity, 2.5), 1)) if patient else None,
    }

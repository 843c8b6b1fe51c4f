"""The lobar regions of a clinical reading, each made of parcels of the AAL atlas."""

from typing import NamedTuple


class LobarRegion(NamedTuple):
    name: str
    lobe: str | None  # that names it, where several of that lobe's regions are affected
    parcels: tuple[str, ...]  # without their side


_FRONTAL = "frontal lobe"
_PARIETAL = "parietal lobe"
_TEMPORAL = "temporal lobe"
_OCCIPITAL = "occipital lobe"
# Model files hold the controls' SD of each region by its name, so a region's parcels must stay.
LOBAR_REGIONS = (
    LobarRegion(
        "lateral frontal cortex",
        _FRONTAL,
        ("Frontal_Sup", "Frontal_Mid", "Frontal_Inf_Oper", "Frontal_Inf_Tri"),
    ),
    LobarRegion("medial frontal cortex", _FRONTAL, ("Frontal_Sup_Medial", "Supp_Motor_Area")),
    LobarRegion(
        "orbitofrontal cortex",
        _FRONTAL,
        (
            *("Frontal_Sup_Orb", "Frontal_Mid_Orb", "Frontal_Inf_Orb", "Frontal_Med_Orb"),
            *("Rectus", "Olfactory"),
        ),
    ),
    LobarRegion("anterior cingulate", None, ("Cingulum_Ant",)),
    LobarRegion("middle and posterior cingulate", None, ("Cingulum_Mid", "Cingulum_Post")),
    LobarRegion(
        "sensorimotor cortex",
        None,
        ("Precentral", "Postcentral", "Paracentral_Lobule", "Rolandic_Oper"),
    ),
    LobarRegion("superior parietal cortex", _PARIETAL, ("Parietal_Sup",)),
    LobarRegion(
        "inferior parietal cortex", _PARIETAL, ("Parietal_Inf", "Angular", "SupraMarginal")
    ),
    LobarRegion("precuneus", _PARIETAL, ("Precuneus",)),
    LobarRegion(
        "lateral temporal cortex",
        _TEMPORAL,
        ("Temporal_Sup", "Temporal_Mid", "Temporal_Inf", "Heschl"),
    ),
    LobarRegion("temporal pole", _TEMPORAL, ("Temporal_Pole_Sup", "Temporal_Pole_Mid")),
    LobarRegion(
        "medial temporal cortex", _TEMPORAL, ("Hippocampus", "ParaHippocampal", "Amygdala")
    ),
    LobarRegion("fusiform gyrus", None, ("Fusiform",)),
    LobarRegion("insula", None, ("Insula",)),
    LobarRegion(
        "lateral occipital cortex", _OCCIPITAL, ("Occipital_Sup", "Occipital_Mid", "Occipital_Inf")
    ),
    LobarRegion("medial occipital cortex", _OCCIPITAL, ("Calcarine", "Cuneus", "Lingual")),
    LobarRegion("caudate", None, ("Caudate",)),
    LobarRegion("lentiform nucleus", None, ("Putamen", "Pallidum")),
    LobarRegion("thalamus", None, ("Thalamus",)),
    LobarRegion("cerebellar hemisphere", None, ("Cerebellum",)),
    LobarRegion("vermis", None, ("Vermis",)),
    LobarRegion("pons", None, ("Pons",)),
)
# Too narrow for the two halves to be told apart in a smoothed scan.
MIDLINE = frozenset(("vermis", "pons"))
# What a loss of the whole cortex leaves. A disease that raises one of the two seldom raises both.
SUBCORTICAL_PARTS = (("cerebellar hemisphere", "vermis", "pons"), ("lentiform nucleus", "thalamus"))
REGION_OF_PARCEL = {parcel: region for region in LOBAR_REGIONS for parcel in region.parcels}

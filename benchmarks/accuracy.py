"""Accuracy on real data, beside the papers' own.

Default settings, through the command. The papers studied other cohorts and mostly other diseases,
so their figures are context and not targets. AUCs have 95% intervals.

- **FDG-PET:** 46 patients with Alzheimer's disease and 50 without, of whom 33 + 33 derive and
  13 + 17 are prospective (Gonçalves de Oliveira et al. 2024, doi:10.1088/1361-6560/ad0ddd). The
  patients are about ten years older.
- **OASIS-1:** 93 people with mostly very mild Alzheimer's disease and 95 controls, by MMSE and
  FreeSurfer volumes (Marcus et al. 2007). MMSE alone does as well there as the ranked SVM.
- **ALS:** 24 patients and 24 controls, by FA, MD and volume of 20 tracts (Sarica et al.).
- **COX-2 PET:** time-activity curves of 10 baseline and blocked pairs and 17 test-retest pairs,
  from 0 to 90 minutes in brain regions (OpenNeuro ds004869).
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import performance, run_study, table
from benchmarks.measurement import Measurement, real_data

BESIDE = "The paper, or the target"
CLASSIFIERS = {"PCA-LR": "pca-lr", "PCA-SVM": "pca-svm", "SVM": "svm"}


def measure() -> list[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        return [*_fdg(scratch / "fdg"), *_tables(scratch), *_curves(scratch / "curves")]


def _aucs(out: Path, name: str) -> str:
    results = performance(out, name)
    words = {"Apparent": "apparent", "HeldOut": "held-out", "Prospective": "prospective"}
    return "AUC " + "; ".join(
        "{} {:.2f} ({:.2f} to {:.2f})".format(
            word, results[kind]["AUC"], *results[kind]["AUCInterval"]
        )
        for kind, word in words.items()
        if kind in results
    )


def _fdg(out: Path) -> Iterator[Measurement]:
    groups = {"group_column": "diagnosis", "case": "AD", "control": "nAD"}
    voxels = groups | {"derive_on": {"cohort": "derivation"}, "features": "fdg", "bootstraps": 0}
    regions = voxels | {"features": "regions"}
    analyses = {
        "ssm": voxels | {"method": "ssm"},
        "adjusted": voxels | {"method": "ssm", "covariates": ["age", "sex"]},
        "regional": regions | {"method": "ssm"},
        "network": regions | {"method": "network"},
    }
    names = {label: label.replace("-", "") for label in CLASSIFIERS}
    analyses |= {
        names[label]: voxels | {"method": "discriminant", "classifier": c}
        for label, c in CLASSIFIERS.items()
    }
    features = {"fdg": {"kind": "voxels"}, "regions": {"kind": "regions"}}
    run_study(
        real_data() / "fdg-ad", out, {"features": features, "analyses": analyses}, "--nprocs", 2
    )
    first = table(out, "components", "ssm").iloc[0]
    yield Measurement(
        "FDG-PET, SSM: PC1",
        f"{first['variance_percent']:.1f}% of the variance, p = {first['p']:.1e}",
        "21.4%, p = 1.9e-12, in Parkinson's",
    )
    yield Measurement("FDG-PET, SSM", _aucs(out, "ssm"))
    alone, adjusted = (
        table(out, "covariates", "adjusted")["auc"][0],
        performance(out, "adjusted")["HeldOut"]["AUC"],
    )
    yield Measurement(
        "Age and sex alone, and SSM adjusted for them",
        f"held-out AUC {alone:.2f} and {adjusted:.2f}",
    )
    yield Measurement("FDG-PET, regional SSM", _aucs(out, "regional"))
    edges = table(out, "graphs", "network").query("graph == 'whole'")["edges"]
    yield Measurement(
        "FDG-PET, sparsest connected graphs",
        "{} edges in patients, {} in controls".format(*edges),
        "483 and 599, in Parkinson's",
    )
    yield Measurement("FDG-PET, signed centrality", _aucs(out, "network"))
    for label, name in names.items():
        yield Measurement(
            f"FDG-PET, {label}",
            _aucs(out, name),
            "held-out 0.90",
            performance(out, name)["HeldOut"]["AUC"] >= 0.9,
        )
    pairs = table(out, "similarity", "comparison")
    r = pairs.loc[pairs["first"].isin(names.values()), "r_pattern"].min()
    yield Measurement(
        "Least correlation of those three patterns", f"{r:.2f}", "0.66", bool(r >= 0.66)
    )


def _tables(scratch: Path) -> Iterator[Measurement]:
    features = {
        "mmse": {"kind": "table", "columns": "mmse"},
        "volumes": {"kind": "table", "file": "phenotype/volumes.tsv"},
    }
    groups = {"group_column": "group", "case": "AD", "control": "CN", "features": list(features)}
    costs = {
        method: run_study(
            real_data() / "oasis1",
            scratch / method,
            {"features": features, "analyses": {"x": groups | {"method": method}}},
        )
        for method in ("sparse-logistic", "ranked-svm")
    }
    svm, sparse = scratch / "ranked-svm", scratch / "sparse-logistic"
    nested, optimistic = table(svm, "protocols", "x")["accuracy_mean"]
    yield Measurement("OASIS-1, ranked SVM", _aucs(svm, "x"))
    gain = table(svm, "modeldifferences", "x").iloc[0]
    yield Measurement(
        "What the volumes add to MMSE alone",
        "{auc_difference:+.3f} in AUC ({lower:+.3f} to {upper:+.3f})".format(**gain),
    )
    yield Measurement(
        "Its accuracy",
        f"{nested:.0%} nested, {optimistic:.0%} when ranked on everyone, as published",
        "92%",
    )
    seconds = costs["ranked-svm"].seconds
    yield Measurement("Its whole run", f"{seconds:.0f} s", "180 s", seconds <= 180)
    yield Measurement(
        "OASIS-1, MCP",
        _aucs(sparse, "x"),
        "held-out 0.86",
        performance(sparse, "x")["HeldOut"]["AUC"] >= 0.86,
    )
    tracts = {"tracts": {"kind": "table", "file": "phenotype/tracts.tsv"}}
    als = {"method": "sparse-logistic", "group_column": "class", "case": "ALS", "control": "CTRL"}
    run_study(
        real_data() / "als-dti", scratch / "als", {"features": tracts, "analyses": {"x": als}}
    )
    yield Measurement(
        "ALS, MCP", _aucs(scratch / "als", "x"), "0.997 in Parkinson's, with a test of smell"
    )


def _curves(out: Path) -> Iterator[Measurement]:
    outside = ["AirCavity", "Skull", "Head-*", "CSF*", "*choroid*"]
    features = {
        "curves": {
            "kind": "regions",
            "select": {"suffix": "tacs"},
            "window": [0, 90],
            "exclude": outside,
        }
    }
    analysis = {
        "method": "ssm",
        "group_column": "session_id",
        "case": "blocked",
        "control": "baseline",
    }
    analyses = {"x": analysis, "trend": {"method": "trend", "order": ["baseline", "blocked"]}}
    run_study(real_data() / "pet-tacs", out, {"features": features, "analyses": analyses})
    held_out = performance(out, "x")["HeldOut"]
    yield Measurement(
        "COX-2 PET, blocked against baseline",
        f"{held_out['WithinPerson']['RightWay']:.0%} of held-out people rise; p = "
        f"{held_out['PermutationP']:.3f}",
    )
    ssm, trend = (
        table(out, "regions", name).set_index("region")["weight"] for name in ("x", "trend")
    )
    yield Measurement(
        "Its pattern against that of a trend over the two sessions",
        f"r = {ssm.corr(trend):.2f}",
        "0.9",
        bool(ssm.corr(trend) >= 0.9),
    )
    row = table(out, "retest", "x").set_index("first").loc["ses-test"]
    yield Measurement(
        "Its test-retest ICC",
        f"{row['icc']:.2f} ({row['icc_lower']:.2f} to {row['icc_upper']:.2f})",
    )

import json

import bct
import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import bidsssm
from bidsssm.estimators.networks import glasso
from bidsssm.images.atlases import aal95, regional_means
from tests.helpers import derive, group_file, group_scores, read_tsv, stats

pytestmark = pytest.mark.slow

REGIONS = {"regions": {"kind": "regions"}}
NETWORK = {"method": "network", "derive_on": {"cohort": "derivation"}, "partitions": 1}


@pytest.fixture(scope="module")
def out(cohort, tmp_path_factory):
    out = tmp_path_factory.mktemp("network") / "out"
    derive(
        cohort,
        out,
        "--no-realign",
        features=REGIONS,
        net=NETWORK | {"bootstraps": 20, "pattern": "partition"},
    )
    return out


@pytest.fixture(scope="module")
def rows(cohort):
    images = map(nib.load, sorted(cohort.glob("sub-*/pet/*.nii.gz")))
    logs = np.log([regional_means(image.get_fdata(), image.affine, aal95()) for image in images])
    return logs - logs.mean(axis=1, keepdims=True)


def matrix(out, group, key):
    return read_tsv(group_file(out, f"cohort-{group}_*stat-{key}_desc-net_relmat.tsv")).set_index(
        "Node"
    )


def nodes(out, group, key=""):
    return read_tsv(group_file(out, f"cohort-{group}_*stat-nodes{key}_desc-net_stats.tsv"))


@pytest.mark.parametrize(("group", "own"), [("HC", slice(0, 14)), ("PD", slice(14, 28))])
def test_each_groups_written_graph_is_its_graphical_lasso_with_bctpys_measures(
    out, rows, group, own
):
    adjacency = matrix(out, group, "adjacency")
    assert tuple(adjacency.index) == tuple(adjacency.columns) == aal95().regions
    summary = stats(out, "graphs", "net").set_index(["group", "graph"]).loc[(group, "whole")]
    expected = glasso.GraphSolver(np.cov(rows[own].T)).fit(summary["penalty"])
    assert (adjacency.to_numpy() == expected.adjacency).all()
    np.testing.assert_allclose(
        matrix(out, group, "partialcorrelation"), expected.partial_correlation, atol=1e-5
    )
    links, table = adjacency.to_numpy(dtype=float), nodes(out, group)
    assert bct.number_of_components(links) == 1 and summary["edges"] == links.sum() / 2
    np.testing.assert_allclose(
        table["centrality"], bct.eigenvector_centrality_und(links), atol=1e-9
    )
    np.testing.assert_allclose(table["clustering"], bct.clustering_coef_bu(links))


def test_the_model_is_the_signed_centrality_of_the_disease_partition(out, rows):
    weights = (
        stats(out, "regions", "net").set_index("region")["weight"][list(aal95().regions)].to_numpy()
    )
    key = group_file(out, "cohort-PD_*stat-edgekindPC*.tsv").name.partition("edgekind")[2][:3]
    table = nodes(out, "PD", key)
    np.testing.assert_allclose(weights, table["centrality"] * np.sign(table["weight"]), atol=1e-9)
    np.testing.assert_allclose(
        group_scores(out, "net")["score"], (rows - rows[:28].mean(axis=0)) @ weights, atol=1e-7
    )
    separation = stats(out, "separation", "net").set_index("pattern")
    assert {
        "PD PC1",
        "HC PC1",
        "PD whole brain, signed centrality",
        "PD whole brain, composite",
    } <= set(separation.index)


def test_composites_are_the_frequent_edges_and_sidecars_name_their_nodes(out):
    frequency, composite = (
        matrix(out, "PD", f"{kind}Band85to95") for kind in ("frequency", "composite")
    )
    assert (composite == (frequency.round(9) >= 0.95)).all(axis=None) and composite.any(axis=None)
    assert (stats(out, "bootstrap", "net")["failed_fits"] == 0).all()
    for path in out.rglob("*_relmat.json"):
        (uri,) = json.loads(path.read_text())["NodeFiles"]
        assert (out / uri.removeprefix("bids::")).exists()
    assert "by construction and are not evidence" in (out / "group.html").read_text()


def test_a_requested_sparsity_is_met_or_said_to_be_out_of_reach(cohort, tmp_path):
    text = derive(
        cohort,
        tmp_path / "out",
        features=REGIONS,
        net=NETWORK | {"bootstraps": 0, "sparsity": 80, "folds": 2},
    ).text
    graphs = stats(tmp_path / "out", "graphs", "net")
    assert list(graphs.query("graph == 'whole'")["whole_sparsity"]) == pytest.approx(
        [0.8, 0.8], abs=0.002
    )
    assert "cannot reach a sparsity of 80.0%; the nearest is" in text


def test_failed_fits_are_counted_and_their_graphs_withheld(cohort, tmp_path, monkeypatch):
    solve = glasso.GraphSolver.fit

    def impatient(self, *arguments):
        self.max_sweeps = 1 if np.linalg.matrix_rank(self.covariance) > 1 else self.max_sweeps
        return solve(self, *arguments)

    monkeypatch.setattr(glasso.GraphSolver, "fit", impatient)
    text = derive(
        cohort, tmp_path / "out", features=REGIONS, net=NETWORK | {"bootstraps": 20, "folds": 2}
    ).text
    assert "failed for PD whole brain" in text and "bootstrap fits failed" in text
    assert not list((tmp_path / "out").rglob("*stat-adjacency_*"))


def test_voxels_and_too_few_scans_are_refused(cohort, tmp_path):
    assert "does not take voxels" in derive(cohort, tmp_path / "out", expect=64, net=NETWORK).text
    few = NETWORK | {"derive_on": {"cohort": "validation"}}
    assert (
        "too few scans: HC has 4"
        in derive(cohort, tmp_path / "out", features=REGIONS, expect=65, net=few).text
    )


def test_a_graph_in_separate_parts_says_so_and_counts_its_regions_rightly():
    rng = np.random.default_rng(0)
    logs = rng.normal(0, 0.003, (60, 14))
    logs[:, :4] += np.outer(rng.normal(0, 0.1, 60), [1, -1, 1, -1])
    logs[:, 4:6] += np.outer(rng.normal(0, 0.1, 60), [1, -1])
    values = pd.DataFrame(np.exp(logs + rng.normal(0, 0.3, 14))).add_prefix("r")
    derived = bidsssm.derive(
        values,
        pd.DataFrame({"group": ["PD", "HC"] * 30}),
        method="network",
        group_column="group",
        case="PD",
        control="HC",
        pattern="whole",
        sparsity=1 - 7 / 91,
        partitions=0,
        permutations=0,
        bootstraps=0,
        folds=3,
    )
    assert any("PD whole brain falls" in each and "4 of the 6" in each for each in derived.warnings)
    nodes = derived.tables["nodes PD"]
    assert nodes["clustering"].isna().tolist() == [at in (4, 5) for at in range(14)]
    (title,) = [text.get_text() for text in derived.figures["pd-whole-brain-adjacency"].texts]
    assert "7 edges on 6 regions" in title

import csv
import functools

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import roc_auc_score

from bidsssm.estimators.networks import bootstrap as network_bootstrap
from bidsssm.estimators.networks import graphs as networks
from bidsssm.estimators.networks.bootstrap import fixed_component_network, resampled_path, tally
from bidsssm.estimators.networks.composite import (
    composite_weights,
    disease_components,
    partition_centralities,
)
from bidsssm.estimators.networks.glasso import GraphSolver, PathSolver
from bidsssm.estimators.networks.graphs import (
    GraphChoice,
    UnsolvedGraphError,
    centrality_pattern,
    closest_component,
    decompose,
    partition_covariance,
    partition_network,
    separation,
    signed_centrality,
    whole_network,
)
from bidsssm.estimators.resampling import splits
from bidsssm.images.atlases import aal95, regional_means
from bidsssm.methods.network.centrality import Centrality
from bidsssm.methods.network.settings import NetworkSettings
from tests.helpers import measured

DISEASE = np.r_[np.repeat([1.0, -1.0], 4), np.zeros(32)] / np.sqrt(8)
NUISANCE = np.r_[np.zeros(20), np.repeat([1.0, -1.0], 10)] / np.sqrt(20)


def draws(size, count):
    return list(np.random.default_rng(0).integers(size, size=(count, size)))


def noise(scans, regions, seed=0):
    rows = np.random.default_rng(seed).normal(size=(scans, regions))
    return rows - rows.mean(axis=1, keepdims=True)


@pytest.fixture
def planted():
    """The disease is the cases' second component, behind a larger one that both groups share."""
    rng, labels = np.random.default_rng(1), np.arange(80) % 2
    severity = labels * rng.normal(14, 6, 80)
    return noise(80, 40) + np.outer(severity, DISEASE) + np.outer(
        rng.normal(0, 14, 80), NUISANCE
    ), labels


@pytest.fixture(scope="module")
def fdg(real_data):
    folder = real_data / "fdg-ad"
    people = list(
        csv.DictReader((folder / "participants.tsv").read_text().splitlines(), delimiter="\t")
    )
    images = (nib.load(next(folder.glob(f"{p['participant_id']}/pet/*.nii.gz"))) for p in people)
    unshifted = aal95((0, 0, 0))  # as the reference figures have it
    logs = np.log(
        [regional_means(measured(image.get_fdata()), image.affine, unshifted) for image in images]
    )
    labels = np.array([p["diagnosis"] == "AD" for p in people], dtype=int)
    derivation = np.array([p["cohort"] == "derivation" for p in people])
    return logs - logs.mean(axis=1, keepdims=True), labels, derivation


def test_partitions_add_up_to_the_covariance():
    rows = noise(9, 20)
    group = decompose(rows)
    assert len(group.variances) == 8
    assert_allclose(group.covariance, np.cov(rows.T))
    assert_allclose(sum(partition_covariance(group, k) for k in range(8)), np.cov(rows.T))


def test_separation_is_students_t(planted):
    rows, labels = planted[0][:-1], planted[1][:-1]
    scores = rows @ np.transpose([DISEASE, NUISANCE])
    expected = stats.ttest_ind(scores[labels == 1], scores[labels == 0]).statistic
    assert_allclose(separation(rows, labels, np.array([DISEASE, NUISANCE])), expected)


@pytest.mark.parametrize("scale", [1, -1e-4])
def test_the_pattern_finds_a_disease_that_is_not_the_first_component(planted, scale):
    rows, labels = planted
    pattern = centrality_pattern(scale * rows, labels)
    assert pattern.component == 1
    assert np.linalg.norm(pattern.weights) == pytest.approx(1)
    assert np.sign(scale) * pattern.weights @ DISEASE > 0.8
    assert roc_auc_score(labels, pattern.scores(scale * rows)) > 0.9


def test_a_partition_is_closest_to_its_own_component(planted):
    group = decompose(planted[0][1::2])
    assert closest_component(partition_network(group, 1).graph.adjacency, group.components[:3]) == 1


def centrality_procedure(rows, pattern):
    keys = {"features": "x", "group_column": "g", "case": "a", "control": "b"}
    return Centrality(rows, NetworkSettings(method="network", pattern=pattern, **keys), 0, 24)


@pytest.mark.parametrize("pattern", ["composite", "partition", "whole"])
def test_a_fold_learns_nothing_from_its_test_scans(planted, pattern):
    rows, labels = planted
    train, test = np.arange(60), np.arange(60, 80)
    before = centrality_procedure(rows, pattern)(labels, train, test)
    rows[61:], labels[test] = 100 * noise(19, 40), -1
    after = centrality_procedure(rows, pattern)(labels, train, test)
    assert_allclose(after.train, before.train)
    assert_allclose(after.test[0], before.test[0])


@pytest.mark.parametrize("pattern", ["composite", "partition"])
def test_noise_is_at_chance_when_held_out_but_not_in_sample(pattern):
    labels, held_out, apparent = np.arange(24) % 2, [], []
    for seed in range(60):
        procedure = centrality_procedure(noise(24, 20, seed), pattern)
        folds = [procedure(labels, *split) for split in splits(np.arange(24))]
        held_out.append(roc_auc_score(labels, [fold.test[0] for fold in folds]))
        apparent.append(roc_auc_score(labels[1:], folds[0].train))
    assert np.mean(held_out) == pytest.approx(0.5, abs=0.05)
    assert np.mean(apparent) > 0.6


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (noise(6, 5), [1, 1, 0, 0, 0, 0], "at least 3 scans"),
        (noise(6, 5), [1, 1, 1, 0, 0, 2], "labels must be"),
        (np.tile(noise(1, 5), (6, 1)), [1, 1, 1, 0, 0, 0], "identical"),
        (noise(6, 5) * [[1], [1], [1], [1], [1], [np.nan]], [1, 1, 1, 0, 0, 0], "finite"),
    ],
)
def test_unusable_groups_are_refused(rows, labels, message):
    with pytest.raises(ValueError, match=message):
        centrality_pattern(rows, np.array(labels))


def bootstrap_network(rows, drawn, patterns, component=None):
    like = None if component is None else decompose(rows).components[component]
    return tally([resampled_path(rows, patterns, like, own) for own in drawn])


def test_failed_fits_stop_a_pattern_and_are_counted_by_the_bootstrap(planted, monkeypatch):
    rows, labels = planted
    with pytest.raises(UnsolvedGraphError, match="no edge"):
        centrality_pattern(rows, labels, GraphChoice(0.9999))
    monkeypatch.setattr(networks, "GraphSolver", functools.partial(GraphSolver, max_sweeps=1))
    monkeypatch.setattr(
        network_bootstrap, "PathSolver", functools.partial(PathSolver, max_sweeps=1)
    )
    with pytest.raises(UnsolvedGraphError, match="optimality residual"):
        centrality_pattern(rows, labels)
    result = bootstrap_network(rows, draws(80, 2), DISEASE[np.newaxis])
    assert result.failures > 0
    assert_array_equal(np.isnan(result.whole_sparsity), ~result.converged)


def test_noise_has_stable_partition_edges_only_when_the_component_is_held_fixed():
    rows = noise(33, 95)
    group = decompose(rows)
    result = bootstrap_network(rows, draws(33, 40), group.components[:2], component=0)
    assert result.failures == 0
    assert [band.composite.sum() for band in result.bands] == [0, 0, 0]
    fixed = fixed_component_network(group, 0, group.components[:2])
    assert 215 < fixed.bands[-1].composite.sum() // 2 < 240


def test_the_bootstrap_follows_a_planted_component(planted):
    rows, patterns = planted[0][1::2], np.array([DISEASE, NUISANCE])
    run = functools.partial(bootstrap_network, rows, patterns=patterns, component=1)
    result = run(draws(40, 30))
    band, hubs = result.bands[-1], result.hub_frequency(0.9)
    assert band.composite[:8, :8].sum() // 2 >= 20
    assert not band.composite[8:, 8:].any()
    assert band.mean_centrality[:8].min() > band.mean_centrality[8:].max()
    assert np.nanmedian(result.absolute_correlation[:, 0]) > 0.8
    assert hubs.sum() == pytest.approx(3) and hubs[:8].sum() > 2.8
    assert_array_equal(run(draws(40, 2)).penalty, run(draws(40, 2)).penalty)


def test_whole_brain_composite_holds_the_planted_edges():
    rows = noise(150, 30)
    rows[:, 1:10:2] += rows[:, 0:10:2]
    result = bootstrap_network(rows, draws(150, 40), rows[:1])
    assert np.argwhere(np.triu(result.bands[1].composite)).tolist() == [
        [i, i + 1] for i in range(0, 10, 2)
    ]


def test_fdg_reference_figures(fdg):
    rows, labels, derivation = fdg
    cases, controls = (decompose(rows[derivation & (labels == label)]) for label in (1, 0))
    assert whole_network(cases).graph.edges == pytest.approx(496, rel=0.05)
    assert whole_network(controls).graph.edges == pytest.approx(500, rel=0.05)
    assert_allclose(100 * cases.shares[:4], [19.6, 16.1, 12.5, 10.0], atol=0.2)
    pattern = centrality_pattern(rows[derivation], labels[derivation])
    scores = rows[derivation] @ pattern.component_weights
    assert pattern.component == 3
    assert roc_auc_score(labels[derivation], scores) == pytest.approx(0.85, abs=0.015)
    assert pattern.network.graph.edges == pytest.approx(303, rel=0.05)
    assert np.count_nonzero(pattern.weights) == pytest.approx(60, rel=0.05)
    validation = roc_auc_score(labels[~derivation], pattern.scores(rows[~derivation]))
    assert validation == pytest.approx(0.97, abs=0.015)


@pytest.mark.parametrize("component", [None, 0, 3])
def test_fdg_edges_equal_gglasso(fdg, component):
    from gglasso.solver.single_admm_solver import ADMM_SGL  # slow to import

    rows, labels, derivation = fdg
    group = decompose(rows[derivation & (labels == 1)])
    if component is None:
        covariance, graph = group.covariance, whole_network(group).graph
    else:
        covariance = partition_covariance(group, component)
        graph = partition_network(group, component).graph
    scale, identity = covariance.diagonal().mean(), np.eye(95)
    shifted = (covariance + graph.penalty * identity) / scale
    solution, _ = ADMM_SGL(
        shifted, graph.penalty / scale, identity, tol=1e-11, rtol=1e-10, max_iter=5000
    )
    assert_array_equal(graph.precision != 0, solution["Theta"] != 0)
    assert_allclose(graph.precision * scale, solution["Theta"], atol=1e-5)


def composite(rows, labels):
    return composite_weights(rows, labels, GraphChoice(), resamples=1000, seed=0)


def test_the_composite_finds_the_planted_disease_whatever_the_order(planted):
    rows, labels = planted
    weights = composite(rows, labels)
    assert weights @ DISEASE > 0.9
    people, regions = (np.random.default_rng(0).permutation(size) for size in rows.shape)
    assert_allclose(composite(7 * rows[people][:, regions], labels[people]), weights[regions], 1e-6)


@pytest.mark.parametrize("choice", [GraphChoice(), GraphChoice(0.95), GraphChoice(None, 0.3)])
def test_the_closed_form_gives_the_solvers_centrality(fdg, choice):
    rows, labels, _ = fdg
    components = disease_components(rows, labels, 40, seed=0)
    quick = partition_centralities(components, choice)
    solved = []
    for weights in components:
        group = networks.Decomposition(np.outer(weights, weights), np.ones(1), weights[np.newaxis])
        solved.append(
            signed_centrality(partition_network(group, 0, choice).graph.adjacency, weights)
        )
    assert np.mean([np.corrcoef(pair)[0, 1] for pair in zip(quick, solved, strict=True)]) > 0.99
    assert np.corrcoef(quick.mean(axis=0), np.mean(solved, axis=0))[0, 1] > 0.998

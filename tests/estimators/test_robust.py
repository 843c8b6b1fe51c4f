"""The filter against scanners, and the choice of its strength."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from bidsssm.estimators.discriminant.paths import svm
from bidsssm.estimators.discriminant.tuning import Discriminant
from bidsssm.estimators.gram import compact
from bidsssm.estimators.outcome.fitting import Regression
from bidsssm.estimators.robust import shrinkage
from bidsssm.estimators.robust.procedures import RobustDiscriminant, RobustRegression, RobustSsm
from bidsssm.estimators.robust.scanner_filter import STRENGTHS, ScannerFilter
from bidsssm.estimators.robust.shrinkage import TunedShrinkage
from bidsssm.estimators.ssm.fitting import Ssm

N, P = 40, 150
LABELS = np.arange(N) % 2
EVERYONE = np.arange(N)
PROCEDURES = {
    "ssm": lambda rows, scanner: RobustSsm(Ssm(rows), scanner),
    "shrinkage": lambda rows, scanner: TunedShrinkage(Ssm(rows, "shrinkage"), scanner, EVERYONE),
    "svm": lambda rows, scanner: RobustDiscriminant(
        Discriminant(rows, EVERYONE, svm(), 5), scanner
    ),
    "ridge": lambda rows, scanner: RobustRegression(Regression(rows, EVERYONE), scanner),
}


def cohort(*, like_a_scanner=False, contrast=0.02):
    rng = np.random.default_rng(0)
    changes = rng.normal(size=(6, P)) * np.linspace(1, 0.5, 6)[:, None]
    disease = changes[0] if like_a_scanner else rng.normal(size=P)
    # People vary along the scanner's directions too, so a pattern picks those up.
    rows = rng.normal(size=(N, P)) + 0.6 * np.outer(LABELS, disease)
    rows += 0.1 * rng.normal(size=(N, 5)) @ changes[1:]
    return rows - rows.mean(axis=0), ScannerFilter.of(changes, np.full(6, contrast))


def test_the_filter_is_the_stated_inverse():
    rows, scanner = cohort()
    for strength, candidate in zip(STRENGTHS, scanner.candidates(rows[:1]), strict=True):
        matrix = np.eye(P) + strength * scanner.directions.T @ scanner.directions
        expected = np.linalg.solve(matrix, rows[0])
        np.testing.assert_allclose(candidate[0], expected, atol=1e-12)
        np.testing.assert_allclose(scanner.filtered(rows[0], strength), expected, atol=1e-12)
        np.testing.assert_allclose(scanner.unfiltered(expected, strength), rows[0], atol=1e-10)


@pytest.mark.parametrize("name", PROCEDURES)
def test_the_compact_form_gives_the_scores_of_the_voxels(name):
    rows, scanner = cohort()
    small = compact(rows)
    projected = scanner.projected(lambda vectors: small.projected(vectors, rows))
    train = EVERYONE[:32]
    fit = PROCEDURES[name](small.rows, projected).fit(LABELS, train)
    weights = scanner.filtered(small.expanded(fit.source, rows), fit.strength)
    by_hand = (rows - rows[train].mean(axis=0)) @ weights / np.exp(rows @ scanner.contrast)
    assert fit.strength > 0
    np.testing.assert_allclose(fit.scores, by_hand + fit.known_terms[0], atol=1e-8)


@pytest.mark.parametrize("name", ["ssm", "svm", "ridge"])
def test_a_disease_that_looks_like_a_scanner_is_not_filtered_away(name):
    assert PROCEDURES[name](*cohort()).fit(LABELS, EVERYONE).strength == STRENGTHS[-1]
    fit = PROCEDURES[name](*cohort(like_a_scanner=True)).fit(LABELS, EVERYONE)
    assert fit.strength <= 1


@pytest.mark.parametrize("name", PROCEDURES)
def test_no_test_label_is_read(name):
    procedure = PROCEDURES[name](*cohort())
    train, test = EVERYONE[:32], EVERYONE[32:]
    others = np.where(EVERYONE < 32, LABELS, 1 - LABELS)
    assert (procedure(LABELS, train, test).test == procedure(others, train, test).test).all()


@pytest.mark.parametrize("name", ["ssm", "shrinkage", "ridge"])
def test_each_permutation_chooses_its_own_strength(name):
    procedure = PROCEDURES[name](*cohort(like_a_scanner=True))
    rng = np.random.default_rng(1)
    labels = np.array([LABELS, *(rng.permutation(LABELS) for _ in range(12))])
    train, test = EVERYONE[:32], EVERYONE[32:]
    one_by_one = [procedure(labelling, train, test).test for labelling in labels]
    np.testing.assert_allclose(procedure.permuted(labels, train, test), one_by_one, atol=1e-8)
    assert len({procedure.fit(labelling, train).strength for labelling in labels}) > 1


def test_tuned_shrinkage_is_the_penalised_discriminant():
    rows, scanner = cohort(contrast=0)
    fit = PROCEDURES["shrinkage"](rows, scanner).fit(LABELS, EVERYONE)
    weights = scanner.filtered(fit.source, fit.strength)
    means = np.array([rows[label == LABELS].mean(axis=0) for label in (0, 1)])
    within = (rows - means[LABELS]).T @ (rows - means[LABELS])
    metric = np.eye(P) + fit.strength * scanner.directions.T @ scanner.directions
    largest = np.linalg.eigvalsh(rows @ np.linalg.solve(metric, rows.T))[-1]
    cosines = []
    for share in (1, 0.3, 0.1):
        expected = np.linalg.solve(within + share * largest * metric, means[1] - means[0])
        cosines.append(expected @ weights / np.linalg.norm(expected) / np.linalg.norm(weights))
    assert max(cosines) == pytest.approx(1, abs=1e-10)


def test_shrinkage_is_tuned_by_really_leaving_each_family_out():
    rows, _ = cohort()
    families = EVERYONE // 2 - (EVERYONE > 37)
    labels = (EVERYONE // 3 % 2)[np.newaxis]
    path = shrinkage._ridge_path(rows, labels, EVERYONE, families)
    held_out = np.empty(N)
    for family in set(families):
        out = families == family
        ridge = Ridge(0.3 * path.components.eigenvalues[0]).fit(rows[~out], labels[0, ~out])
        held_out[out] = ridge.predict(rows[out]) - labels[0, ~out].mean()
    r = np.corrcoef(held_out, labels[0])[0, 1]
    assert path.separations[1, 0] == pytest.approx(r / np.sqrt(1 - r**2), rel=1e-5)

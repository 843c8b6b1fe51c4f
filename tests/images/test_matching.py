"""A scan's resolution is measured whatever its noise, and matched with no jump."""

import numpy as np
import pytest

from bidsssm.core.spaces import Grid
from bidsssm.images.matching import lacking_blur, with_blur
from bidsssm.images.preparation import blur
from bidsssm.images.resolution import anatomy_width, resolution

GRID = Grid.of((48, 48, 48), np.diag([3.0, 3, 3, 1]))
WITHIN = np.pad(np.ones((32, 32, 32), dtype=bool), 8)
USUAL = (19.2, 19.7)


def texture(seed, fwhm):
    field = blur(np.random.default_rng(seed).normal(size=GRID.shape), GRID, fwhm)
    return field / field.std()


ANATOMY = 10 + texture(0, 18)


def lacking(width, *, is_native):
    return lacking_blur(lambda fwhm: np.hypot(width, fwhm), USUAL, is_native=is_native)


def test_noise_passes_for_sharpness_in_a_scans_own_detail_but_not_in_what_it_shares():
    noisy = ANATOMY + 0.5 * texture(1, 8)
    assert resolution(noisy, GRID, WITHIN) < resolution(ANATOMY, GRID, WITHIN) - 3
    clean = anatomy_width(ANATOMY, ANATOMY, GRID, WITHIN)
    assert anatomy_width(noisy, ANATOMY, GRID, WITHIN) == pytest.approx(clean, abs=0.3)


def test_a_blur_is_measured_in_its_own_millimetres():
    def width_after(fwhm):
        return anatomy_width(blur(ANATOMY, GRID, fwhm), ANATOMY, GRID, WITHIN)

    wanted = width_after(6)
    assert lacking_blur(width_after, (wanted, wanted), is_native=True) == pytest.approx(6, abs=0.3)


def test_what_shares_no_detail_has_no_width_and_is_left_alone():
    width = anatomy_width(-ANATOMY, ANATOMY, GRID, WITHIN)
    assert np.isnan(width) and lacking(width, is_native=True) == 0


def test_a_native_scan_is_brought_to_the_median_from_either_side():
    for width in np.linspace(14, 22, 17):
        added = lacking(width, is_native=True)
        assert width**2 + added * abs(added) == pytest.approx(USUAL[1] ** 2)


def test_a_normalised_scans_matched_width_never_changes_faster_than_its_own():
    squares = np.linspace(14, 22, 200) ** 2
    added = np.array([lacking(square**0.5, is_native=False) for square in squares])
    matched = squares + added**2
    assert (np.abs(np.diff(matched)) <= np.diff(squares) + 1e-9).all()
    assert not added[squares >= USUAL[0] ** 2].any()
    assert matched[0] == pytest.approx(USUAL[1] ** 2)


def test_sharpening_undoes_a_blur_and_keeps_what_was_not_measured():
    blurred = with_blur(ANATOMY, GRID, 8)
    blurred[:, :, :4] = np.nan
    restored = with_blur(blurred, GRID, -8)
    assert (restored - ANATOMY)[WITHIN].std() < 0.2 * (blurred - ANATOMY)[WITHIN].std()
    assert np.array_equal(np.isnan(restored), np.isnan(blurred))
    assert np.nanmax(np.abs(restored - ANATOMY)) < 1

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bidsssm.core.spaces import Atlas
from bidsssm.images.atlases import aal95, regional_coverage, regional_means


@pytest.fixture
def slabs():
    """Two slabs with a sheet between them that a 2 mm grid steps over."""
    labels = np.zeros((12, 8, 8), dtype=np.int16)
    labels[1:5], labels[5], labels[6:10] = 1, 2, 3
    return Atlas("slabs", labels, np.eye(4), ("low", "sheet", "high"))


def test_aal95_has_each_side_where_its_name_says():
    atlas = aal95()
    centres = dict(zip(atlas.regions, atlas.centres(), strict=True))
    assert len(centres) == 95
    for name, (x, _, _) in centres.items():
        assert {"_L": x < -3, "_R": x > 3}.get(name[-2:], abs(x) < 3), name
    assert_allclose((centres["Pons_L"] + centres["Pons_R"]) / 2, [0, -27, -33], atol=0.6)
    assert centres["Cerebellum_L"][2] < -30


def test_a_vanished_region_leaves_the_others_their_names(slabs):
    affine = np.diag([2.0, 2, 2, 1])
    volume = slabs.paint(np.array([10.0, 20, 30]), (6, 4, 4), affine)
    assert_array_equal(regional_means(volume, affine, slabs), [10, np.nan, 30])
    assert_array_equal(regional_coverage(volume, affine, slabs), [1, 0, 1])


def test_invalid_and_unseen_voxels_are_missing(slabs):
    volume = slabs.paint(np.array([10.0, 20, 30]), (8, 8, 8), np.eye(4))
    volume[1], volume[2], volume[3] = np.nan, np.nan, np.inf
    assert_array_equal(regional_means(volume, np.eye(4), slabs), [10, 20, 30])
    assert_array_equal(regional_coverage(volume, np.eye(4), slabs), [0.25, 1, 0.5])


def test_means_do_not_depend_on_how_the_image_is_stored(slabs):
    affine = nib.affines.from_matvec(1.5 * np.eye(3), [-1, 0, 0.5])
    image = nib.Nifti1Image(np.random.default_rng(0).uniform(1, 2, (9, 6, 5)), affine)
    turned = image.as_reoriented(np.array([[2, -1], [0, 1], [1, -1]]))
    expected = regional_means(image.get_fdata(), image.affine, slabs)
    assert np.isfinite(expected).all()
    assert_allclose(regional_means(turned.get_fdata(), turned.affine, slabs), expected)


def test_labels_without_a_name_are_refused(slabs):
    with pytest.raises(ValueError, match="between 0 and 2"):
        Atlas("slabs", slabs.labels, slabs.affine, ("low", "sheet"))

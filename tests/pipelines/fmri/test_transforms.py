import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine
from scipy import ndimage

from pipelines.errors import InputError
from pipelines.fmri import transforms
from pipelines.fmri.records import Coregistration, Normalisation
from pipelines.fmri.transforms import Field, carried, read_chain, read_matrices
from pipelines.fmri.volumes import Volume, VoxelGrid
from pipelines.fmri.warps import compose_warp
from pipelines.job import Job
from tests.heads import pose
from tests.itk import moved_by_ants, save_h5

OBLIQUE = pose((60, -70, -50), (10, -5, 15), [-6, 7, 6.5])


def astray_mm(found, expected):
    print(f"within {(mm := np.linalg.norm(found - expected, axis=-1).max()):.1e} mm of ANTs")
    return mm


@pytest.fixture(scope="module")
def by_ants(tmp_path_factory):
    """The two .h5 files of a small SyN registration on an oblique grid."""
    from pipelines.fmri.preprocessing.ants_calls import fit_warp

    rng, folder, start = np.random.default_rng(0), tmp_path_factory.mktemp("xfm"), pose((5, -8, 3), (12, 4, -9), 0.9)
    fixed = np.pad(ndimage.gaussian_filter(rng.random((14, 15, 13)), 1), 3)
    bent = ndimage.map_coordinates(fixed, np.indices(fixed.shape) + np.sin(np.indices(fixed.shape)[::-1] / 3), order=1)
    fit_warp(Volume(fixed, OBLIQUE), Volume(bent, start @ OBLIQUE), start, (8,), (folder / "a.h5", folder / "b.h5"))
    return folder / "a.h5", folder / "b.h5"


def test_fmripreps_text_files_move_points_as_in_ants(shared, rng, tmp_path):
    points, folder = rng.uniform(-100, 100, (50, 3)), shared / "data/fmriprep"
    one, series = folder / "from-scanner_to-bold_mode-image_xfm.txt", next(folder.glob("*desc-hmc_xfm.txt"))
    found, expected = [carried(points, read_matrices(one))], [moved_by_ants(points, one)]
    banner, *parts = series.read_text().split("#Transform")
    for matrix, part in zip(read_matrices(series), parts, strict=True):
        (tmp_path / "part.txt").write_text(f"{banner}#Transform{part}")
        found.append(carried(points, [matrix]))
        expected.append(moved_by_ants(points, tmp_path / "part.txt"))
    assert len(found) == 17 and astray_mm(np.array(found), expected) < 0.1


def test_a_centre_of_rotation_counts(rng, tmp_path):
    transforms.write_matrices(file := tmp_path / "xfm.txt", pose((1, 2, 3), (20, -10, 30))[None])
    points = rng.uniform(-100, 100, (50, 3))
    assert astray_mm(apply_affine(pose((1, 2, 3), (20, -10, 30)), points), moved_by_ants(points, file)) < 0.1
    file.write_text(file.read_text().replace("FixedParameters: 0 0 0", "FixedParameters: 10 -20 30"))
    assert astray_mm(carried(points, read_matrices(file)), moved_by_ants(points, file)) < 0.1


def test_h5_files_move_points_as_in_ants(by_ants, rng):
    points = rng.uniform(-100, 100, (2000, 3))  # some lie outside the field
    for file in by_ants:
        chain = read_chain(file)
        linear = carried(points, [part for part in chain if not isinstance(part, Field)])
        assert np.abs(carried(points, chain) - linear).max() > 3
        assert astray_mm(carried(points, chain), moved_by_ants(points, file)) < 0.1


def test_the_joined_fields_do_in_ants_what_their_parts_do(by_ants, tmp_path):
    grid, from_t1 = VoxelGrid((9, 8, 7), pose((30, -30, -20), (5, 5, 5), [-7, 7, 8])), pose((3, 9, -4), (8, 0, -6))
    transforms.write_matrices(there := tmp_path / "there.txt", from_t1[None])
    transforms.write_matrices(back := tmp_path / "back.txt", np.linalg.inv(from_t1)[None])
    warp = compose_warp(Job(tmp_path, 1, "cpu"), grid, Coregistration(from_t1), Normalisation(*by_ants), 9)
    for field, parts in (warp.to_template, (by_ants[0], there)), (warp.from_template, (back, by_ants[1])):
        points = transforms.read_field(field).grid.positions().reshape(-1, 3)[::5]
        assert astray_mm(moved_by_ants(points, field), moved_by_ants(points, *parts)) < 0.1
        assert astray_mm(transforms.read_field(field)(points), moved_by_ants(points, *parts)) < 0.1


def test_transforms_that_are_not_a_pair_are_refused(tmp_path):
    save_h5(file := tmp_path / "xfm.h5", pose((4, 0, 0)))
    with pytest.raises(InputError, match="8 mm astray"):
        grid = VoxelGrid((2, 2, 2), np.eye(4))
        compose_warp(Job(tmp_path, 1, "cpu"), grid, Coregistration(np.eye(4)), Normalisation(file, file), 9)


@pytest.mark.parametrize(
    "text", ["", "1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1", "#Insight Transform File V1.0\n#Transform 0"]
)
def test_other_files_are_no_transforms(tmp_path, text):
    for name, read in ("a.txt", read_matrices), ("a.h5", read_chain), ("a.nii.gz", transforms.read_field):
        (tmp_path / name).write_text(text)
        with pytest.raises(InputError, match="not a transform in ITK's format"):
            read(tmp_path / name)


@given(st.integers(0, 999))
def test_a_warped_map_keeps_its_mask_and_its_values_at_the_edge(seed):
    rng = np.random.default_rng(seed)
    offsets = np.moveaxis(np.indices((22, 22, 22)), 0, -1) - 10.5
    ball = Volume(np.where(np.linalg.norm(offsets, axis=-1) < 8, 0.7, np.nan), pose((-10.5,) * 3))
    grid = VoxelGrid(ball.values.shape, ball.affine)
    found = Field.leading_to(apply_affine(pose(rng.uniform(-1, 1, 3), rng.uniform(-90, 90, 3)), offsets), grid).pull(
        ball
    )
    inside = np.isfinite(found.values)
    np.testing.assert_allclose(found.values[inside], 0.7, rtol=1e-5)
    assert inside.sum() == pytest.approx(np.isfinite(ball.values).sum(), rel=0.03)

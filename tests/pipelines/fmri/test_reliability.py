import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pipelines.fmri.reliability import reliability
from tests.definitions import row_correlations


@given(st.integers(0, 2**16), st.integers(2, 7))
def test_reliability_matches_the_definition(seed, n_runs):
    rng = np.random.default_rng(seed)
    betas = 50 + rng.standard_normal((5, 9)) + rng.standard_normal((n_runs, 5, 9))
    orders = [rng.permutation(5) for _ in betas]
    runs = [(o, lambda voxels, own=b[o]: own[:, voxels]) for b, o in zip(betas, orders, strict=True)]
    by_voxel, by_run = reliability(runs, 5, 9)
    np.testing.assert_allclose(by_voxel, row_correlations(betas[::2].mean(0).T, betas[1::2].mean(0).T), atol=1e-4)
    centred = (betas - betas.mean(axis=1, keepdims=True)).reshape(n_runs, -1)
    np.testing.assert_allclose(by_run, row_correlations(centred, centred.sum(axis=0) - centred), atol=1e-4)


def test_one_run_has_no_reliability(rng):
    run = np.arange(5), lambda voxels: rng.standard_normal((5, len(voxels)))
    assert all(np.isnan(values).all() for values in reliability([run], 5, 9))

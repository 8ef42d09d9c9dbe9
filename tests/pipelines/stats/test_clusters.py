from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from cortexicon import cluster_test


def smooth_noise(rng, n=12, shape=(16, 16, 14), sigma=1.5):
    maps = ndimage.gaussian_filter(rng.standard_normal((n, *shape)), sigma, mode="wrap", axes=(1, 2, 3))
    return maps / maps.std()


def plain_clusters(maps, p, connectivity):
    t = maps.mean(0) / maps.std(0, ddof=1) * np.sqrt(len(maps))
    structure = ndimage.generate_binary_structure(3, {6: 1, 18: 2, 26: 3}[connectivity])
    labels = ndimage.label(t > stats.t.isf(p, len(maps) - 1), structure)[0]
    return t, labels, np.bincount(labels.ravel())[1:]


@given(st.integers(0, 2**16), st.sampled_from([6, 18, 26]))
def test_clusters_and_exact_p_match_the_definition(seed, connectivity):
    rng = np.random.default_rng(seed)
    maps = smooth_noise(rng, 5, (7, 6, 5), 0.6) + 0.3
    maps[0, rng.random((7, 6, 5)) < 0.1] = np.nan
    found = cluster_test(maps, 0.05, connectivity=connectivity)
    t, labels, sizes = plain_clusters(maps, 0.05, connectivity)
    flipped = ((maps.T * signs).T for signs in product([1, -1], repeat=5))
    null = np.array([plain_clusters(data, 0.05, connectivity)[2].max(initial=0) for data in flipped])

    np.testing.assert_allclose(found.t, stats.ttest_1samp(maps, 0).statistic)
    assert list(found.voxels) == sorted(sizes, reverse=True)
    np.testing.assert_allclose(found.p_fwe, [(null >= size).mean() for size in found.voxels])
    for label, peak in enumerate(found.peaks, 1):
        members = found.labels == label
        assert (members == (labels == labels[*peak])).all()
        assert t[*peak] == t[members].max()


def test_false_positives_in_500_null_studies(rng):
    smallest = [cluster_test(smooth_noise(rng), permutations=999, seed=n, threads=1).p_fwe[:1] for n in range(500)]
    rate = np.mean([(p < 0.05).any() for p in smallest])
    print(f"Simulated null studies with a significant cluster: {rate:.1%}")
    assert 0.03 <= rate <= 0.07


def test_a_planted_region_is_found_where_it_was_put(rng):
    maps = smooth_noise(rng, 19)
    maps[:, 3:7, 8:12, 5:9] += 2
    found = cluster_test(maps)
    assert (found.p_fwe < 0.05).sum() == 1
    np.testing.assert_allclose(np.argwhere(found.labels == 1).mean(axis=0), [4.5, 9.5, 6.5], atol=0.5)
    assert found.p_fwe[0] == pytest.approx((1 + (found.null >= found.voxels[0]).sum()) / 10_001)
    assert not (cluster_test(-maps).p_fwe < 0.05).any()


def test_p_follows_the_seed_and_not_the_order_or_threads(rng):
    maps = smooth_noise(rng, 15) + 0.3
    expected = cluster_test(maps, permutations=500, threads=1)
    np.testing.assert_array_equal(
        cluster_test(rng.permutation(maps), permutations=500, threads=3).p_fwe, expected.p_fwe
    )
    assert (cluster_test(maps, permutations=500, seed=1).null != expected.null).any()


def test_no_permutations_give_no_p(rng):
    found = cluster_test(smooth_noise(rng) + 1, permutations=0)
    assert len(found.voxels) and np.isnan(found.p_fwe).all()


def test_t_agrees_with_cosmomvpa(shared):
    reference = np.load(shared / "reference/group.npz")
    found = cluster_test(reference["maps"], permutations=0)
    inside = np.isfinite(found.t)
    np.testing.assert_allclose(stats.norm.isf(stats.t.sf(found.t[inside], 18)), reference["cosmo_z"][inside], atol=1e-4)
    assert found.threshold == pytest.approx(3.6104848631)

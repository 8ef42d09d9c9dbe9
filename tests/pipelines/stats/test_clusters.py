from itertools import product

import numpy as np
import pytest
import tfce
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from cortexicon import TfceOptions, cluster_test, tfce_test
from pipelines.stats.random_fields import cluster_p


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


def test_random_field_theory_matches_spm(shared):
    found = cluster_test(np.load(shared / "reference/group.npz")["maps"], permutations=0)
    np.testing.assert_allclose(found.fwhm, [3.6122415669, 3.6769618571, 3.6902887178], rtol=1e-4)
    np.testing.assert_allclose(found.resels, [1, 22.6799942758, 131.3508685271, 211.4672172662], rtol=1e-4)
    p = cluster_p(np.array([5, 20, 50]) / found.fwhm.prod(), found.threshold, 18, found.resels)
    np.testing.assert_allclose(p, [0.5685851218, 0.08841896381, 0.00424595164], rtol=1e-4)
    assert found.p_fwe_rft[list(found.voxels).index(5)] == p[0]


def test_one_slice_has_no_random_field_p(rng):
    found = cluster_test(smooth_noise(rng, shape=(9, 9, 1)) + 2, permutations=99)
    assert np.isnan(found.p_fwe_rft).all() and found.p_fwe[0] == 0.01


def test_voxels_that_some_lack_are_tested_with_their_own_degrees_of_freedom(rng):
    maps = smooth_noise(rng, 10, (8, 8, 8), 0.6) + 0.5
    maps[rng.random(maps.shape) < 0.25] = np.nan
    found, enough = cluster_test(maps, 0.05, 0, min_coverage=0.7), np.isfinite(maps).sum(axis=0) >= 7
    expected = stats.ttest_1samp(maps[:, enough], 0, nan_policy="omit", alternative="greater")
    assert (np.isfinite(found.t) == enough).all()
    np.testing.assert_allclose(found.t[enough], expected.statistic)
    assert ((found.labels > 0)[enough] == (expected.pvalue < 0.05)).all()


@given(st.integers(0, 2**16), st.sampled_from([6, 18, 26]), st.sampled_from([(0.5, 2), (1, 1.5)]))
def test_tfce_and_its_exact_p_match_the_tfce_package(seed, connectivity, exponents):
    maps = smooth_noise(np.random.default_rng(seed), 5, (7, 6, 5), 0.7) + 0.3
    maps[0, :2] = maps[1:, 3, 3] = np.nan
    options = TfceOptions(tfce_extent=exponents[0], tfce_height=exponents[1], tfce_connectivity=connectivity)
    found = tfce_test(maps, options=options, min_coverage=0.8)
    inside, n = np.isfinite(found.tfce), np.isfinite(maps).sum(axis=0)

    flipped = maps[:, inside] * np.array([*product([1, -1], repeat=5)])[..., None]
    z = np.zeros((*inside.shape, 32))
    t = np.nanmean(flipped, axis=1) / np.nanstd(flipped, axis=1, ddof=1) * np.sqrt(n[inside])
    z[inside] = stats.norm.isf(stats.t.sf(t, n[inside] - 1)).T
    peer = tfce.tfce(z, connectivity=connectivity, E=exponents[0], H=exponents[1], two_sided=False)[inside]
    np.testing.assert_allclose(found.tfce[inside], peer[:, 0], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(np.sort(found.null), np.sort(peer.max(axis=0)), rtol=1e-4)
    assert np.nanmin(found.p_fwe) == (peer.max(axis=0) >= peer[:, 0].max()).mean()
    assert np.nanmax(found.z) == pytest.approx(max(0, stats.norm.isf(np.nanmin(found.p_fwe))))


def test_tfce_agrees_with_cosmomvpa(shared):
    reference = np.load(shared / "reference/group.npz")
    found = tfce_test(reference["maps"], 0).tfce
    r = np.corrcoef(found[np.isfinite(found)], reference["cosmo_tfce"][np.isfinite(found)])[0, 1]
    print(f"TFCE against CoSMoMVPA: r = {r:.4f}")
    assert r >= 0.999

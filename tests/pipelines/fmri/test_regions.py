from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rsatoolbox.inference import boot_noise_ceiling
from rsatoolbox.rdm import RDMs
from scipy import stats

from cortexicon import ClusterOptions, compare_rdms, fdr, held_out_regions, noise_ceiling, region_rdm, t_test
from pipelines.atlas import Atlas
from pipelines.fmri.questions import Candidate, Score, Study
from pipelines.fmri.region_tests import answer, needed
from pipelines.fmri.regions import random_subsets
from tests import definitions as plain
from tests.pipelines.stats.test_clusters import plain_clusters, smooth_noise


@pytest.mark.parametrize("distance", plain.DISTANCES)
def test_a_regions_rdm_matches_the_definition(rng, distance):
    betas = rng.standard_normal((5, 19, 3000)) + rng.standard_normal((19, 3000))
    np.testing.assert_allclose(region_rdm(betas, distance), plain.DISTANCES[distance](betas), atol=2e-5)


def test_the_rdm_of_a_real_slice_matches_cosmomvpa(shared):
    reference = np.load(shared / "reference/haxby.npz")
    np.testing.assert_allclose(plain.upper(region_rdm(reference["spm_betas"])), reference["cosmo_roi_rdm"], atol=1e-5)


def test_each_rdm_is_compared_on_its_own_pairs(rng):
    rdms, model = np.array([plain.correlation(rng.random((1, 8, 5))) for _ in range(3)]), rng.random((8, 8))
    expected = [plain.fisher_z([plain.upper(rdm[n:, n:])], model[n:, n:]) for n, rdm in enumerate(rdms)]
    for n, rdm in enumerate(rdms):
        rdm[:n] = rdm[:, :n] = np.nan
    np.testing.assert_allclose(compare_rdms(rdms, [model]), expected, atol=1e-6)


@pytest.mark.parametrize(("correlation", "method"), [("pearson", "corr"), ("spearman", "spearman")])
def test_the_noise_ceiling_matches_rsatoolbox(rng, correlation, method):
    shared_part = rng.standard_normal((25, 40))
    rdms = np.array([plain.correlation(shared_part + rng.standard_normal((1, 25, 40))) for _ in range(9)])
    rdms = (rdms + rdms.swapaxes(1, 2)) / 2
    # rsatoolbox averages r, and Cortexicon its Fisher z.
    np.testing.assert_allclose(
        np.tanh(noise_ceiling(rdms, correlation)), boot_noise_ceiling(RDMs(rdms), method), atol=0.005
    )


@given(st.integers(0, 2**16), st.booleans())
def test_t_and_fdr_match_the_definitions(seed, two_sided):
    values = np.random.default_rng(seed).normal(0.5, 1, (9, 6))
    values[0, 0] = np.nan
    found = t_test(values, two_sided)
    expected = stats.ttest_1samp(values, 0, nan_policy="omit", alternative="two-sided" if two_sided else "greater")
    np.testing.assert_allclose([found.t, found.p], [expected.statistic, expected.pvalue])
    adjusted = found.p * 6 / stats.rankdata(found.p)
    np.testing.assert_allclose(fdr([*found.p, np.nan]), [*(adjusted[found.p >= p].min() for p in found.p), np.nan])


def test_held_out_scores_and_their_flips_match_the_definition(rng):
    defining, tested = smooth_noise(rng, 5, (6, 6, 5), 0.8) + 0.3, rng.standard_normal((5, 6, 6, 5, 2))
    found = held_out_regions(defining, tested, options=ClusterOptions(cluster_forming_p=0.01))

    def scores(signs):
        for own in range(5):
            _, labels, sizes = plain_clusters(np.delete((defining.T * signs).T, own, axis=0), 0.01, 18)
            yield signs[own] * tested[own][labels == sizes.argmax() + 1].mean(axis=0) if len(sizes) else [0, 0]

    np.testing.assert_allclose(found.scores, list(scores(np.ones(5))), atol=1e-6)
    np.testing.assert_allclose(found.flipped_scores, [list(scores(signs)) for signs in found.flips.signs], atol=1e-6)
    assert {*map(tuple, found.flips.signs)} == {*product([1, -1], repeat=5)}
    assert found.scores.any() and not found.flipped_scores.all()


def test_a_difference_that_everyone_shows_has_the_least_p_that_flips_allow(rng):
    defining, tested = smooth_noise(rng, 8, (6, 6, 5), 0.8), rng.random((8, 6, 6, 5, 21))
    defining[:, :3] += 5
    tested[..., 0] += 1.3
    found = held_out_regions(defining, tested)
    assert found.surely_real
    assert {found.p_value(lambda z, n=n: z[..., 0] - z[..., n], True) for n in range(1, 21)} == {2 / 256}


def test_every_question_is_asked_on_common_pairs_and_answered(rng):
    rdms = {name: plain.correlation(rng.random((1, 6, 5))) for name in ("tiny", "small", "medium", "full", "other")}
    rdms["tiny"][0, 1:] = rdms["tiny"][1:, 0] = np.nan
    models = {name: Candidate(rdm, "f", 10.0**n, (None,)) for n, (name, rdm) in enumerate(rdms.items())}
    study = Study(tuple("abcdef"), models | {"other": Candidate(rdms["other"], None, None, (None,))}, {})
    questions = list(study.questions("full", [("small", "other")], untested="full"))
    scores = needed(questions, study)
    z = rng.normal(0.3, 1, (12, len(scores)))
    rows = {(row["test"], row["model"]): row for row in answer(questions, scores, z)}

    def of(name, *without):
        return z[:, scores.index(Score(name, None, without))]

    family = ("tiny", "small", "medium")
    assert rows.keys() == {
        *product(["model", "versus_full"], family),
        ("model", "other"),
        ("pair", "small"),
        ("trend", None),
    }
    p = [stats.ttest_1samp(of(name), 0, alternative="greater").pvalue for name in family]
    np.testing.assert_allclose([rows["model", name]["q"] for name in family], stats.false_discovery_control(p))
    assert rows["versus_full", "tiny"]["p"] == pytest.approx(stats.ttest_rel(of("tiny"), of("full", "a")).pvalue)
    assert rows["pair", "small"]["t"] == pytest.approx(stats.ttest_rel(of("small"), of("other")).statistic)
    r = stats.pearsonr(
        np.column_stack([of("tiny"), of("small", "a"), of("medium", "a")]), [[0, 1, 2]], axis=1
    ).statistic
    assert rows["trend", None]["t"] == pytest.approx(stats.ttest_1samp(np.arctanh(r), 0).statistic)


def test_subsets_remove_up_to_30_words():
    assert ((~random_subsets(61, 30, 100, 0)).sum(axis=2) == np.arange(1, 31)[:, None]).all()
    assert random_subsets(8, 30, 5, 0).sum(axis=2).min() == 4


def test_the_atlas_names_the_peaks_of_kaiser_et_al_on_their_sides():
    found = Atlas("AAL").labels_at(np.array([[-36, -58, 46], [45, -46, 58], [0, 0, 120], [np.nan] * 3]))
    assert found[0] in ("Parietal_Inf_L", "Angular_L") and found[1] in ("Parietal_Inf_R", "Parietal_Sup_R")
    assert found[2:] == [None, None]

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cortexicon import Cohort
from pipelines.ieeg.peaks import find_peaks
from pipelines.ieeg.plateau import find_plateau
from pipelines.ieeg.ridge import cross_validate, in_blocks

PODCAST = np.repeat(np.arange(8), [45, 31, 25, 20, 14, 12, 8, 5])  # 160 electrodes, unevenly spread


@given(st.integers(0, 2**16), st.integers(2, 7))
def test_p_is_from_flipping_participants(seed, n):
    rng = np.random.default_rng(seed)
    participants = rng.permutation(np.arange(30) % n)
    values = rng.standard_normal((30, 2)) + 0.5
    sums = [values[participants == one].sum(axis=0) for one in range(n)]
    expected = stats.permutation_test([sums], np.mean, permutation_type="samples").pvalue
    np.testing.assert_allclose(Cohort(participants).p(values), expected)
    assert Cohort(participants).p(np.ones(30)) == Cohort(participants).least_p


@given(st.integers(0, 2**16))
def test_the_participants_names_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    participants, values = np.arange(60) % 20, rng.standard_normal(60)
    first, second = Cohort(participants), Cohort(rng.permutation(20)[participants])
    np.testing.assert_allclose([first.p(values), *first.interval(values)], [second.p(values), *second.interval(values)])


def test_tests_and_intervals_hold_where_a_participants_electrodes_are_alike(rng):
    differences = rng.standard_normal((8, 4000))[PODCAST] + rng.standard_normal((160, 4000))
    low, high = Cohort(PODCAST).interval(differences)
    rejected, covered = np.mean(Cohort(PODCAST).p(differences) < 0.05), np.mean((low < 0) & (high > 0))
    print(
        f"Rejected {rejected:.1%}; by t over electrodes {np.mean(stats.ttest_1samp(differences, 0).pvalue < 0.05):.1%}"
    )
    print(f"Covered {covered:.1%}")
    assert rejected < 0.06 and 0.9 < covered < 0.98


@pytest.mark.slow
def test_equally_good_models_are_told_apart_no_more_than_chance(rng):
    """Each study has its own words, and two models that are equally noisy views of what the electrodes follow."""
    participants, rejected = np.repeat(np.arange(8), [9, 6, 5, 4, 3, 2, 2, 1]), []
    for _ in range(1000):
        meaning = rng.standard_normal((400, 8))
        # A participant's electrodes share much of their tuning and of their noise.
        tuning = rng.standard_normal((8, 8))[:, participants] + rng.standard_normal((8, 32))
        noise = rng.standard_normal((400, 8, 3))[:, participants] + rng.standard_normal((400, 32, 3))
        targets = ((meaning @ tuning)[..., None] * [0.05, 0.15, 0.05] + noise).reshape(400, -1)
        peaks = []
        for _ in range(2):
            scores = [
                cross_validate(meaning + 0.5 * rng.standard_normal((400, 8)), in_blocks(targets), threads=1)[0]
                for _ in range(2)
            ]
            r, gcv = (np.array([getattr(s, name).T.reshape(32, 3, 10) for s in scores]) for name in ("r", "gcv"))
            peaks.append(find_peaks(r, gcv))
        rejected.append(Cohort(participants).p(peaks[0].r_heldout - peaks[1].r_heldout) < 0.05)
    print(f"Equally good models: {np.mean(rejected):.1%} rejected")
    assert np.mean(rejected) <= 0.07


def test_a_plateau_is_found_where_there_is_one(rng):
    sizes = np.linspace(8, 11, 20)
    curves = np.array([np.minimum(sizes, 10.1), sizes, -np.minimum(sizes, 10.1)]) * 0.01
    knees, levels = find_plateau(sizes, curves + 2e-4 * rng.standard_normal((3, 20)))
    assert knees[0] == pytest.approx(10.1, abs=0.05) and levels[0] == pytest.approx(0.101, abs=3e-4)
    assert np.isnan([knees[1:], levels[1:]]).all()
    assert np.isnan(find_plateau(sizes[::5], curves[:, ::5])).all()


@pytest.mark.parametrize("n", [5, 8, 20])
def test_a_straight_line_seldom_gets_a_plateau(rng, n):
    sizes = np.linspace(8, 11, n)
    assert np.isfinite(find_plateau(sizes, sizes + 0.2 * rng.standard_normal((4000, n)))[0]).mean() < 0.06

"""128 channels, 30 minutes at 512 Hz, 5,000 words, 161 lags, 768 dimensions."""

import warnings

import numpy as np
from scipy import signal
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

from benchmarks.timing import Comparison, on_every_core, timed
from cortexicon import encode, high_frequency_power
from tests.definitions import hfbb_in_mne, row_correlations


def hfbb():
    data = signal.lfilter([1], [1, -0.9], np.random.default_rng(0).standard_normal((128, 30 * 60 * 512)))
    found, own_s = timed(lambda: high_frequency_power(data, 512), 3)
    channels = list(data[:16])
    expected, peer_s = on_every_core(lambda rows: [hfbb_in_mne(row[None], 512, 60)[0] for row in rows], channels)
    r, share = row_correlations(found[:16], expected).min(), 16 / 128
    yield Comparison("HFBB", "MNE tfr_array_morlet", peer_s / share, share, own_s, f"r = {r:.6f}", r > 0.999, 20)


def regression(n_dimensions, n_targets, n_words=5000):
    """Features with a decaying spectrum, and targets that alternate strong and weak, all autocorrelated."""
    rng = np.random.default_rng(0)

    def drifting(width):
        return signal.lfilter([np.sqrt(1 - 0.4**2)], [1, -0.4], rng.standard_normal((n_words, width)), axis=0)

    features = drifting(n_dimensions) / np.sqrt(np.arange(1, n_dimensions + 1))
    features = features @ rng.standard_normal((n_dimensions, n_dimensions))
    planted = features @ rng.standard_normal((n_dimensions, n_targets))
    targets = planted / planted.std(axis=0) * np.resize([0.5, 0.12], n_targets) + drifting(n_targets)
    return features.astype(np.float32), targets.astype(np.float32)


def himalaya_fold(features, targets, train, test):
    from himalaya.ridge import RidgeCV

    x = StandardScaler().fit(features[train]).transform(features)
    model = RidgeCV(np.logspace(0, 7, 10), fit_intercept=True, cv=5, solver_params={"warn": False})
    with warnings.catch_warnings(action="ignore"):
        return row_correlations(model.fit(x[train], targets[train]).predict(x[test]).T, targets[test].T)


def ridge():
    features, targets = regression(768, 128 * 161)
    found, own_s = timed(lambda: encode(features, targets), 3)
    folds = list(KFold(10).split(features))[:2]
    expected, peer_s = timed(lambda: [himalaya_fold(features, targets, *fold) for fold in folds])
    own, peer = (np.reshape(r, (-1, 2)).mean(axis=0) for r in (found[:2], expected))
    agreement = f"mean r {own[0]:.3f} and {peer[0]:.3f} (strong), {own[1]:.3f} and {peer[1]:.3f} (weak)"
    agrees = np.abs(own - peer).max() <= 0.005
    yield Comparison("Ridge, one layer", "himalaya RidgeCV", peer_s * 5, 0.2, own_s, agreement, agrees, 30)

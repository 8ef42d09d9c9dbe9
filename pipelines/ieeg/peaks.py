"""Each electrode's best layer and lag."""

from dataclasses import dataclass

import numpy as np

from pipelines.arrays import Floats, Indices


@dataclass(frozen=True)
class Peaks:
    """Layers and lags are positions along their axes."""

    layer: Indices  # (electrodes,) where the mean over folds peaks
    lag: Indices
    r: Floats
    fold_layer: Indices  # (electrodes, folds) each fold's own choice
    fold_lag: Indices
    fold_r: Floats

    @property
    def r_heldout(self) -> Floats:
        """The score at a peak that was chosen without the test words, so it is zero on noise."""
        return self.fold_r.mean(axis=1)


def find_peaks(r: Floats, gcv: Floats) -> Peaks:
    """The maximum of r over layers and lags, and r where each fold's training set puts that maximum.

    Parameters
    ----------
    r, gcv : (n_layers, n_electrodes, n_lags, n_folds)
    """
    _, n_electrodes, n_lags, n_folds = r.shape
    r, gcv = (scores.swapaxes(0, 1).reshape(n_electrodes, -1, n_folds) for scores in (r, gcv))
    mean = r.mean(axis=2)
    best, chosen = (np.nan_to_num(scores, nan=-np.inf).argmax(axis=1) for scores in (mean, gcv))
    return Peaks(
        best // n_lags,
        best % n_lags,
        mean[np.arange(n_electrodes), best],
        chosen // n_lags,
        chosen % n_lags,
        np.take_along_axis(r, chosen[:, None], axis=1)[:, 0],
    )

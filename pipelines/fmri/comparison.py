"""Neural RDMs against models."""

import numpy as np

from pipelines.arrays import Floats


class Comparison:
    """Fisher z between any number of neural RDMs and some (models, conditions, conditions).

    A pair that is NaN in a model is left out for that model.
    """

    def __init__(self, models: Floats) -> None:
        vectors = models[:, *np.triu_indices(models.shape[1], 1)]
        self._n_models, self._groups = len(models), []
        gaps, group = np.unique(np.isfinite(vectors), axis=0, return_inverse=True)
        for index, pairs in enumerate(gaps):
            centred = vectors[group == index][:, pairs]
            centred -= centred.mean(axis=1, keepdims=True)
            units = (centred / np.linalg.norm(centred, axis=1, keepdims=True)).T.astype(np.float32)
            self._groups.append((slice(None) if pairs.all() else pairs, group == index, units))

    def __call__(self, rdms: Floats) -> Floats:
        """From (n, pairs), the upper triangles by rows, to (n, models)."""
        r = np.empty((len(rdms), self._n_models), np.float32)
        for pairs, members, units in self._groups:
            centred = rdms[:, pairs] - rdms[:, pairs].mean(axis=1, keepdims=True)
            with np.errstate(invalid="ignore", divide="ignore"):
                r[:, members] = centred @ units / np.sqrt(np.vecdot(centred, centred))[:, None]
        # A perfect match would give an infinite z, which no group test can use.
        return np.arctanh(r.clip(-1 + 1e-7, 1 - 1e-7))

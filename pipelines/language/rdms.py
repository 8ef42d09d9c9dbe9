"""Model RDMs."""

import numpy as np

from pipelines.arrays import Floats


def correlation_rdm(vectors: Floats) -> Floats:
    """1 - Pearson r between the rows of (conditions, dimensions). NaN for a constant row."""
    with np.errstate(invalid="ignore", divide="ignore"):
        rdm = 1 - np.atleast_2d(np.corrcoef(vectors))
    np.fill_diagonal(rdm, 0)
    return (rdm + rdm.T) / 2

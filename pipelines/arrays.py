"""Names for the kinds of array that the numerical modules exchange."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Indices = NDArray[np.integer]
Bools = NDArray[np.bool_]

GB = 2**30

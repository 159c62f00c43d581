"""Type aliases of the NumPy arrays in `core`."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Distances = NDArray[np.float32]  # NaN stands for null
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

FLOAT32_MAX = np.finfo(np.float32).max

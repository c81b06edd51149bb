"""Names for the array types that the packages pass around, and scaling to unit length."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Weights = dict[str, NDArray[Any]]


def unit(vectors: Floats, axis: int = -1) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=axis, keepdims=True), 1e-12)

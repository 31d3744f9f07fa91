"""Type aliases that the whole package shares."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
Integers: TypeAlias = NDArray[np.int64]
Progress: TypeAlias = Callable[[int, int], object]
"""Called with the number of images decoded, and the total."""

"""Taking an even sample of a sequence."""

import numpy as np


def spaced(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced indices into `count` items, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)

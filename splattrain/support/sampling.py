"""Taking an even sample of a sequence, or of a length."""

import numpy as np


def spaced(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced indices into `count` items, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def one_digit(step: float) -> float:
    """The nearest step with one significant digit, such as 0.03."""
    return float(f"{step:.0e}")

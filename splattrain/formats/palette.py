"""Many vectors stood in for by few, and many numbers by 256."""

import numpy as np
from scipy.cluster.vq import vq

_CELLS = 128  # a vector is compared only with the entries of its own cell, which keeps the time linear
_SAMPLE = 50_000  # vectors that shape the cells
_ROUNDS = 4
_BATCH = 8192


def _nearest(vectors: np.ndarray, entries: np.ndarray) -> np.ndarray:
    batches = (vectors[start : start + _BATCH] for start in range(0, len(vectors), _BATCH))
    return np.concatenate([vq(batch, entries, check_finite=False)[0] for batch in batches])


def _k_means(vectors: np.ndarray, weights: np.ndarray, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lloyd's rounds with weights, which SciPy's lack."""
    for _ in range(_ROUNDS):
        labels = _nearest(vectors, entries)
        total = np.bincount(labels, weights, len(entries))[:, None]
        sums = np.stack([np.bincount(labels, weights * column, len(entries)) for column in vectors.T], 1)
        entries = np.where(total > 0, sums / np.where(total > 0, total, 1), entries).astype(vectors.dtype)
    return entries, labels


def build_palette(vectors: np.ndarray, weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `size` entries, and each vector's. The greater its weight, the nearer a vector's entry."""
    if len(vectors) <= size:
        return vectors, np.arange(len(vectors))
    sample = np.random.default_rng(0).permutation(len(vectors))[:_SAMPLE]
    # Entries start at the vectors whose loss would cost most, and each cell has one of those.
    founders = np.argsort(-weights * np.einsum("nk,nk->n", vectors, vectors), kind="stable")[:size]
    centres = _k_means(vectors[sample], weights[sample], vectors[founders[:: -(-size // _CELLS)]])[0]
    centres = centres[np.unique(_nearest(vectors[founders], centres))]
    cells, labels, entries, filled = _nearest(vectors, centres), np.zeros(len(vectors), np.int64), [], 0
    for cell in np.unique(cells):
        members, own = np.flatnonzero(cells == cell), founders[cells[founders] == cell]
        found, local = _k_means(vectors[members], weights[members], vectors[own])
        labels[members], filled = filled + local, filled + len(found)
        entries.append(found)
    return np.concatenate(entries), labels


def build_codebook(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """256 levels, and each value's. Levels as dense as the cube root of the values' density err least."""
    knots = np.quantile(values.astype(np.float64), np.linspace(0, 1, 1025))
    share = np.concatenate([[0], np.cumsum(np.diff(knots) ** (2 / 3))])
    levels = np.interp(np.linspace(0, share[-1], 256), share, knots)
    return levels, np.searchsorted((levels[1:] + levels[:-1]) / 2, values).astype(np.uint8)

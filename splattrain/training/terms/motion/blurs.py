"""Each photo's turn during its exposure.

A turn and its reverse blur alike, so no gradient leads away from zero. But a blur is nearly linear in the outer product
of the turn with itself. A fit therefore changes that matrix, and keeps its largest positive part. No photo can sharpen
the render, so the splat must become as sharp as the sharpest photos are in each direction. A blur that is alike in
all directions is no motion, and is left out: it would only hide the render's own specks.
"""

import numpy as np

from splattrain.backends.motion import BLUR, BLUR_PAIRS, GAIN, RESIDUAL

_COLUMNS = slice(BLUR, GAIN)
_FIRST, _SECOND = np.array(BLUR_PAIRS).T
_ENTRY_COUNTS = np.where(_FIRST == _SECOND, 1, 2)  # how often the symmetric matrix has each
_PICTURE_CHANGES = np.array([1, 1, 0.4])  # roughly how far a turn about each axis moves a picture's content
_DAMPING = 0.01  # of the mean curvature
_SLIGHT = 0.7  # pixels. Shorter blurs fade, or all photos could come to share one, over a splat that is too sharp
_LEAST_EVIDENCE = 2.5  # a logarithm of odds, for each photo. With less, no photo is smeared


def _entries(turn: np.ndarray) -> np.ndarray:
    """The factors of the fit's columns."""
    return np.asarray(_ENTRY_COUNTS * turn[_FIRST] * turn[_SECOND])


class Blurs:
    def __init__(self, given: np.ndarray, focal_lengths: np.ndarray) -> None:
        """`given` is `[photos, 3]`."""
        self.values = given.astype(np.float32)
        self._focal_lengths = focal_lengths
        self._evidence = np.zeros(len(given), np.float32)  # of each photo's latest fit
        self._has_fit = np.zeros(len(given), np.float32)
        self._are_found = np.full(1, given.any(), np.float32)

    def state(self) -> dict[str, np.ndarray]:
        return {
            "blurs": self.values,
            "blurs_are_found": self._are_found,
            "fits/blur_evidence": self._evidence,
            "fits/has_blur_fit": self._has_fit,
        }

    def _length(self, photo_id: int, turn: np.ndarray) -> float:
        return float(np.linalg.norm(turn * _PICTURE_CHANGES) * self._focal_lengths[photo_id])

    def length(self, photo_id: int) -> float:
        """Roughly, in pixels of the whole photo."""
        return self._length(photo_id, self.values[photo_id])

    def step(self, photo_id: int, normal_matrix: np.ndarray) -> None:
        """`normal_matrix` is of a fit to a render that had the photo's present blur."""
        curvature = normal_matrix[_COLUMNS, _COLUMNS]
        pull = normal_matrix[_COLUMNS, RESIDUAL]
        if not curvature.any():
            return
        damping = _DAMPING * curvature.diagonal().mean() / _ENTRY_COUNTS
        present = self.values[photo_id].astype(np.float64)
        product = np.outer(present, present)
        product[_SECOND, _FIRST] += np.linalg.solve(curvature + np.diag(damping), pull) / _ENTRY_COUNTS
        squares, axes = np.linalg.eigh(product * np.outer(_PICTURE_CHANGES, _PICTURE_CHANGES), UPLO="L")
        all_round = max(0, np.linalg.eigvalsh(product[:2, :2], UPLO="L")[0])
        turn = np.sqrt(max(0, squares[-1] - all_round)) * axes[:, -1] / _PICTURE_CHANGES
        length = self._length(photo_id, turn)
        turn *= length / np.hypot(length, _SLIGHT)

        entries = _entries(turn)
        pull_at_rest = pull + curvature @ _entries(present)
        self._evidence[photo_id] = max(0, entries @ pull_at_rest - entries @ curvature @ entries / 2)
        self._has_fit[photo_id] = 1
        self.values[photo_id] = turn * self._are_found

    def review(self, fewest: int) -> None:
        """Decide whether the photos are blurred, once so many have had a fit."""
        if self._has_fit.sum() >= fewest:
            self._are_found[0] = self._evidence.sum() > _LEAST_EVIDENCE * self._has_fit.sum()

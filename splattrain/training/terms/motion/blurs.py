"""Each photo's turn during its exposure.

A turn and its reverse blur alike, so no gradient leads away from zero. But a blur is nearly linear in the outer product
of the turn with itself. A fit therefore changes that matrix, and keeps its largest positive part. No photo can sharpen
the render, so the splat must become as sharp as the sharpest photos are in each direction.

A smear also hides the render's own specks and jagged edges. That tempts all photos alike, whereas a hand shakes
differently in each. So what is alike in all directions, or in all photos, does not count as blur.
"""

import numpy as np

from splattrain.backends.motion import BLUR, BLUR_PAIRS, GAIN, RESIDUAL

_COLUMNS = slice(BLUR, GAIN)
_FIRST, _SECOND = np.array(BLUR_PAIRS).T
_ENTRY_COUNTS = np.where(_FIRST == _SECOND, 1, 2)  # how often the symmetric matrix has each
_ROLL = 2
_WITHOUT_ROLL = np.flatnonzero(_SECOND != _ROLL)  # the columns of pitch and yaw, which a fit finds best
_PICTURE_CHANGES = np.array([1, 1, 0.4])  # roughly how far a turn about each axis moves a picture's content
_DAMPING = 0.01  # of the mean curvature
_LARGEST_GROWTH = 0.02  # radians, in one fit. It keeps a poor render from asking for any length
_SLIGHT = 0.7  # pixels. Shorter blurs fade
_SHARPEST = 0.1  # the share of the photos that is taken to have no blur in the commonest direction

# Logarithms of odds, for each photo. With less of either, no photo is smeared.
_LEAST_EVIDENCE = 3.6  # that the photos are blurred
_LEAST_DIFFERENCE = 4.0  # that they are not all alike in that


def _entries(turn: np.ndarray) -> np.ndarray:
    """The factors of the fit's columns."""
    return np.asarray(_ENTRY_COUNTS * turn[_FIRST] * turn[_SECOND])


def _evidence_of_difference(curvatures: np.ndarray, pulls: np.ndarray) -> float:
    """For each photo having a blur of its own, against one blur for all."""
    common = np.linalg.lstsq(curvatures.sum(0), pulls.sum(0), rcond=None)[0]
    own_pulls = pulls - curvatures @ common
    return float(np.einsum("pi,pij,pj", own_pulls, np.linalg.pinv(curvatures, hermitian=True), own_pulls) / 2)


def _shared_turn(turns: np.ndarray) -> np.ndarray:
    """The blur that even the sharpest photos have."""
    _, axes = np.linalg.eigh(turns.T @ turns)
    commonest = axes[:, -1]
    return np.asarray(np.quantile(np.abs(turns @ commonest), _SHARPEST) * commonest)


class Blurs:
    def __init__(self, given: np.ndarray, focal_lengths: np.ndarray) -> None:
        """`given` is `[photos, 3]`. A blur that is given is known to be real, even if all photos share it."""
        self.values = given.astype(np.float32)
        self._focal_lengths = focal_lengths
        self.are_given = bool(given.any())
        self._are_found = np.full(1, self.are_given, np.float32)
        self._shared = np.zeros(3, np.float32)
        # Of each photo's latest fit, as if its render had been sharp.
        self._evidence = np.zeros(len(given), np.float32)
        self._pulls = np.zeros((len(given), len(_WITHOUT_ROLL)), np.float32)
        self._curvatures = np.zeros((*self._pulls.shape, len(_WITHOUT_ROLL)), np.float32)

    def state(self) -> dict[str, np.ndarray]:
        return {
            "blurs": self.values,
            "blurs_are_found": self._are_found,
            "shared_blur": self._shared,
            "fits/blur_evidence": self._evidence,
            "fits/blur_pulls": self._pulls,
            "fits/blur_curvatures": self._curvatures,
        }

    def _length(self, photo_id: int, turn: np.ndarray) -> float:
        return float(np.linalg.norm(turn * _PICTURE_CHANGES) * self._focal_lengths[photo_id])

    def length(self, photo_id: int) -> float:
        """Roughly, in pixels of the whole photo."""
        return self._length(photo_id, self.values[photo_id])

    def _turn_of(self, photo_id: int, product: np.ndarray) -> np.ndarray:
        """From the lower triangle of what a fit makes of its outer product."""
        product = product - np.outer(self._shared, self._shared)
        squares, axes = np.linalg.eigh(product * np.outer(_PICTURE_CHANGES, _PICTURE_CHANGES), UPLO="L")
        all_round = max(0, np.linalg.eigvalsh(product[:_ROLL, :_ROLL], UPLO="L")[0])
        largest = np.linalg.norm(self.values[photo_id] * _PICTURE_CHANGES) + _LARGEST_GROWTH
        turn = np.sqrt(np.clip(squares[-1] - all_round, 0, largest**2)) * axes[:, -1] / _PICTURE_CHANGES
        length = self._length(photo_id, turn)
        return np.asarray(turn * length / np.hypot(length, _SLIGHT))

    def step(self, photo_id: int, normal_matrix: np.ndarray) -> None:
        """`normal_matrix` is of a fit to a render that had the photo's present blur."""
        curvature = normal_matrix[_COLUMNS, _COLUMNS]
        pull = normal_matrix[_COLUMNS, RESIDUAL]
        damping = _DAMPING * curvature.diagonal().mean() / _ENTRY_COUNTS
        change = np.linalg.lstsq(curvature + np.diag(damping), pull, rcond=None)[0]
        present = self.values[photo_id].astype(np.float64)
        product = np.outer(present, present)
        product[_SECOND, _FIRST] += change / _ENTRY_COUNTS
        turn = self._turn_of(photo_id, product)
        self.values[photo_id] = turn if self._are_found[0] else 0

        entries = _entries(turn)
        pull_at_rest = pull + curvature @ _entries(present)
        self._evidence[photo_id] = max(0, entries @ pull_at_rest - entries @ curvature @ entries / 2)
        self._pulls[photo_id] = pull_at_rest[_WITHOUT_ROLL]
        self._curvatures[photo_id] = curvature[np.ix_(_WITHOUT_ROLL, _WITHOUT_ROLL)]

    def review(self, fewest: int) -> None:
        """Decide whether the photos are blurred, once so many have had a fit."""
        has_fit = self._curvatures.any((1, 2))
        count = int(has_fit.sum())
        if count < fewest or self.are_given:
            return
        difference = _evidence_of_difference(self._curvatures[has_fit].astype(np.float64), self._pulls[has_fit])
        self._are_found[0] = self._evidence.sum() > _LEAST_EVIDENCE * count and difference > _LEAST_DIFFERENCE * count
        self._shared[:] = _shared_turn(self.values[has_fit])

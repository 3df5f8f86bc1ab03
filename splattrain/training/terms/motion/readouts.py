"""Each photo's motion while its rolling shutter reads it.

A photo has four numbers: the camera's turn, and how far it travels along its path. Travel is in viewing distances, and
the camera turns with it so as to keep facing the same spot. So it shows only as parallax, and cannot pass for a turn.

The splat can follow whatever neighbouring photos share, so least squares alone would let the two drift together. The
estimates therefore have a prior, which is found from all the photos: the turns scatter about zero, and the travel about
one speed. The same sums tell whether there is any motion to speak of, and which way the pictures were read.
"""

from typing import NamedTuple

import numpy as np

from splattrain.backends.motion import ACROSS, BLUR, DOWN, READOUT_COLUMNS, RESIDUAL

TRAVEL = 3  # its place among a photo's numbers
WAYS = (slice(ACROSS, DOWN), slice(DOWN, BLUR))  # the columns for reading across a picture, and for reading down it
_SCATTER = np.array([1, 1, 0.5, 0.15])  # of each number, beside that of a pitch
_SPREADS = np.append(0, np.geomspace(2e-5, 0.05, 24))  # the standard deviations of a pitch that are tried, in radians
# Logarithms of odds, for each photo. With less, no motion is applied but the given one.
_EVIDENCE_TO_START = 6.5
_EVIDENCE_TO_GO_ON = 2.0  # it is lower, since refined poses soon take up a part of any skew that is left to them
_MOST_WEIGHED = 500  # photos, from which the prior is found


class _Prior(NamedTuple):
    evidence: float  # for it, and against the given motions being all
    spread: float
    speed: float


def _likeliest_prior(curvatures: np.ndarray, pulls: np.ndarray) -> _Prior:
    """A photo's log likelihood is `pulls @ x - x @ curvatures @ x / 2`, where x is what it adds to its given motion."""
    stiffness, axes = np.linalg.eigh(curvatures * np.outer(_SCATTER, _SCATTER))
    stiffness = stiffness.clip(0).ravel()
    pulls = np.einsum("pi,pik->pk", pulls * _SCATTER, axes).ravel()
    travel = axes[:, TRAVEL].ravel() / _SCATTER[TRAVEL]
    variances = _SPREADS[:, None] ** 2
    left_to_speed = 1 / (1 + variances * stiffness)
    pull_on_speed = left_to_speed @ (pulls * travel)
    speeds = pull_on_speed / (left_to_speed @ (stiffness * travel**2) + _SPREADS[-1] ** -2)
    evidence = ((variances * pulls**2 * left_to_speed + np.log(left_to_speed)).sum(1) + speeds * pull_on_speed) / 2
    best = int(evidence.argmax())
    return _Prior(evidence[best] / len(curvatures), _SPREADS[best], speeds[best])


class Readouts:
    def __init__(self, given: np.ndarray, possible_ways: np.ndarray) -> None:
        """`given` is `[photos, READOUT_COLUMNS]`, and `possible_ways` is bool `[photos, WAYS]`."""
        self._given = given
        self._possible_ways = possible_ways
        self.values = np.zeros((len(given), len(WAYS), READOUT_COLUMNS), np.float32)
        self.values[np.arange(len(given)), self._ways(usual=len(WAYS) - 1)] = given
        self._curvatures = np.zeros((*self.values.shape, READOUT_COLUMNS), np.float32)  # of each photo's latest fit
        self._pulls = np.zeros_like(self.values)
        self._priors = np.zeros((len(WAYS), len(_Prior._fields)), np.float32)
        self._are_found = np.zeros(len(WAYS), np.float32)
        self._usual_way = np.full(1, len(WAYS) - 1, np.float32)

    def state(self) -> dict[str, np.ndarray]:
        return {
            "readouts": self.values,
            "fits/readout_curvatures": self._curvatures,
            "fits/readout_pulls": self._pulls,
            "readout_priors": self._priors,
            "readouts_are_found": self._are_found,
            "usual_way": self._usual_way,
        }

    def _ways(self, usual: int, photo_ids: slice | int = slice(None)) -> np.ndarray:
        return np.where(self._possible_ways[photo_ids, usual], usual, 1 - usual)

    def step(self, photo_id: int, normal_matrix: np.ndarray) -> None:
        """`normal_matrix` is of a fit to a render that had the photo's present readout."""
        present = self.values[photo_id].ravel()
        for way, columns in enumerate(WAYS):
            curvature = normal_matrix[columns, columns]
            pull = normal_matrix[columns, RESIDUAL] + normal_matrix[columns, ACROSS:BLUR] @ present
            self._curvatures[photo_id, way] = curvature
            self._pulls[photo_id, way] = pull - curvature @ self._given[photo_id]

        way = int(self._ways(int(self._usual_way[0]), photo_id))
        prior = _Prior(*self._priors[way])
        added = np.zeros(READOUT_COLUMNS)
        if self._are_found[way]:
            added[TRAVEL] = prior.speed
            curvature = self._curvatures[photo_id, way].astype(np.float64)
            variances = np.diag((prior.spread * _SCATTER) ** 2)
            pull = self._pulls[photo_id, way] - curvature @ added
            added += np.linalg.solve(variances @ curvature + np.eye(READOUT_COLUMNS), variances @ pull)
        self.values[photo_id] = 0
        self.values[photo_id, way] = self._given[photo_id] + added

    def review(self, fewest: int) -> None:
        """Find the prior of each way of reading, once so many photos have had a fit."""
        has_fit = self._curvatures.any((1, 2, 3))
        if has_fit.sum() < fewest:
            return
        for way in range(len(WAYS)):
            photo_ids = np.flatnonzero(has_fit & self._possible_ways[:, way])
            photo_ids = photo_ids[:: 1 + len(photo_ids) // _MOST_WEIGHED]
            if len(photo_ids):
                fits = (table[photo_ids, way].astype(np.float64) for table in (self._curvatures, self._pulls))
                self._priors[way] = _likeliest_prior(*fits)
        evidence = np.array([_Prior(*prior).evidence for prior in self._priors])
        self._are_found[:] = evidence > np.where(self._are_found, _EVIDENCE_TO_GO_ON, _EVIDENCE_TO_START)
        self._usual_way[0] = evidence.argmax()

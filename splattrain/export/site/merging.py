"""A coarser level of detail, by merging pairs of neighbouring Gaussians.

A merged Gaussian has the mean and covariance of its pair, weighted by how much of a picture each covers. The cost of a
merge is the bound on the Kullback-Leibler divergence that Runnalls (2007) gives, plus the variance of the colour.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from scipy.special import expit

from splattrain.formats import codes
from splattrain.formats.rows import blank
from splattrain.geometry.gaussians import SH, SH_FACTORS, Gaussians

_NEIGHBOURS = 4
_PAIRS_TRIED = 1.6  # the cheapest in one round, for each Gaussian. So the most distinct ones are never merged
_JITTER = 1e-3  # of a Gaussian's size, so that those in one place do not all have the same neighbours
_SMALLEST_SPACING = math.exp(-codes.LOG_SCALE_LIMIT)
_AREA_BLUR = 0.1  # in spacings between neighbours. It stands for the blur that a renderer gives a thin Gaussian
_COST_BLUR = 0.5  # in spacings. Shapes that are finer than this do not count
_COLOUR_DEVIATION = 0.03  # which costs as much as a divergence of 1
_ROWS, _COLUMNS = np.triu_indices(3)


class _Moments(NamedTuple):
    """The last axis of each counts the Gaussians."""

    means: np.ndarray
    covariances: np.ndarray  # xx, xy, xz, yy, yz and zz
    opacities: np.ndarray
    sh: np.ndarray  # the table's columns, as rows

    def take(self, indices: np.ndarray) -> "_Moments":
        return _Moments(*(values[..., indices] for values in self))


def covariances_of(gaussians: Gaussians) -> np.ndarray:
    """`[N, 3, 3]`."""
    rotations = Rotation.from_quat(codes.unit_quaternions(gaussians.quaternions)[:, [1, 2, 3, 0]]).as_matrix()
    axes = rotations * codes.to_scales(gaussians.log_scales.astype(float))[:, None]
    return np.asarray(axes @ axes.transpose(0, 2, 1))


def _moments_of(gaussians: Gaussians) -> _Moments:
    covariances = covariances_of(gaussians)[:, _ROWS, _COLUMNS]
    opacities = expit(gaussians.logit_opacities.astype(float).clip(min=-codes.LOG_SCALE_LIMIT))
    return _Moments(gaussians.means.T.astype(float), covariances.T, opacities, gaussians.table[:, SH:].T)


def _table_of(moments: _Moments, sh_degree: int) -> np.ndarray:
    gaussians = blank(len(moments.opacities), sh_degree)
    covariances = np.zeros((len(gaussians), 3, 3))
    covariances[:, _ROWS, _COLUMNS] = moments.covariances.T
    variances, axes = np.linalg.eigh(covariances, UPLO="U")
    axes *= np.sign(np.linalg.det(axes))[:, None, None]
    gaussians.means[:] = moments.means.T
    gaussians.log_scales[:] = codes.from_scales(np.sqrt(variances.clip(min=0)))
    gaussians.quaternions[:] = Rotation.from_matrix(axes).as_quat()[:, [3, 0, 1, 2]]
    gaussians.logit_opacities[:] = codes.from_opacities(moments.opacities)
    gaussians.table[:, SH:] = moments.sh.T
    return gaussians.table


def _blurred(covariances: np.ndarray, blur: float) -> np.ndarray:
    return np.asarray(covariances + blur**2 * (_ROWS == _COLUMNS)[:, None])


def _areas(covariances: np.ndarray, spacing: float) -> np.ndarray:
    """In proportion to the root mean square of the area that is seen from all directions."""
    blur = _AREA_BLUR * spacing
    xx, xy, xz, yy, yz, zz = _blurred(covariances, blur)
    return np.sqrt(np.maximum(xx * yy - xy**2 + xx * zz - xz**2 + yy * zz - yz**2, blur**4))


def _log_volumes(covariances: np.ndarray, spacing: float) -> np.ndarray:
    blur = _COST_BLUR * spacing
    xx, xy, xz, yy, yz, zz = _blurred(covariances, blur)
    determinants = xx * (yy * zz - yz**2) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    return np.asarray(np.log(np.maximum(determinants, blur**6)) / 2)


def _neighbouring_pairs(moments: _Moments) -> tuple[np.ndarray, float]:
    """Each pair once, as `[2, P]` indices, and the usual distance between neighbours."""
    count = len(moments.opacities)
    sizes = np.sqrt(moments.covariances.max(0))
    places = (moments.means + _JITTER * sizes * np.random.default_rng(0).standard_normal((3, count))).T
    distances, neighbours = KDTree(places, balanced_tree=False).query(places, range(2, min(_NEIGHBOURS + 1, count) + 1))
    own = np.arange(count)[:, None]
    pairs = np.array(np.divmod(np.unique(np.minimum(own, neighbours) * count + np.maximum(own, neighbours)), count))
    spacing = float(np.median(distances))
    return pairs[:, pairs[0] != pairs[1]], max(spacing, _SMALLEST_SPACING)


def _mixed(values: np.ndarray, pairs: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """`shares` are those of each pair's second."""
    return np.asarray((1 - shares) * values[..., pairs[0]] + shares * values[..., pairs[1]])


def _joint_covariances(moments: _Moments, pairs: np.ndarray, shares: np.ndarray) -> np.ndarray:
    gaps = moments.means[:, pairs[1]] - moments.means[:, pairs[0]]
    return np.asarray(_mixed(moments.covariances, pairs, shares) + shares * (1 - shares) * gaps[_ROWS] * gaps[_COLUMNS])


def _coverages(moments: _Moments, pairs: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """`[2, P]`: how much of a picture each of a pair covers. Then the second's share of that."""
    coverages = (moments.opacities * _areas(moments.covariances, spacing))[pairs]
    return coverages, coverages[1] / coverages.sum(0)


def _costs(moments: _Moments, pairs: np.ndarray, spacing: float) -> np.ndarray:
    coverages, shares = _coverages(moments, pairs, spacing)
    own_volumes = _mixed(_log_volumes(moments.covariances, spacing), pairs, shares)
    divergences = _log_volumes(_joint_covariances(moments, pairs, shares), spacing) - own_volumes
    sh_gaps = moments.sh[:, pairs[1]] - moments.sh[:, pairs[0]]
    colour_variances = shares * (1 - shares) * SH_FACTORS[0] ** 2 * np.einsum("kp,kp->p", sh_gaps, sh_gaps)
    prominences = coverages.sum(0) * moments.opacities[pairs].max(0) ** 2  # a change in a faint layer hardly shows
    return np.asarray(prominences * (divergences + colour_variances / _COLOUR_DEVIATION**2))


def _disjoint(pairs: np.ndarray) -> np.ndarray:
    """Those that share no Gaussian with an earlier one that is kept."""
    taken: set[int] = set()
    kept = []
    for pair in pairs.T.tolist():
        if taken.isdisjoint(pair):
            taken.update(pair)
            kept.append(pair)
    return np.array(kept).T


def _merged(moments: _Moments, pairs: np.ndarray, spacing: float) -> _Moments:
    """One Gaussian for each pair. It is as opaque as the two are in front of each other, once spread over its area."""
    coverages, shares = _coverages(moments, pairs, spacing)
    covariances = _joint_covariances(moments, pairs, shares)
    transmittances = 1 - np.minimum(coverages / _areas(covariances, spacing), 1)
    return _Moments(
        _mixed(moments.means, pairs, shares),
        covariances,
        1 - transmittances.prod(0),
        _mixed(moments.sh, pairs, shares.astype(np.float32)),
    )


def halved(gaussians: Gaussians) -> Gaussians:
    """Half as many, rounded up. All of them must be drawable."""
    wanted = math.ceil(len(gaussians) / 2)
    moments = _moments_of(gaussians)
    while (count := len(moments.opacities)) > wanted:
        pairs, spacing = _neighbouring_pairs(moments)
        cheapest = np.argsort(_costs(moments, pairs, spacing), kind="stable")[: int(_PAIRS_TRIED * count)]
        pairs = _disjoint(pairs[:, cheapest])[:, : count - wanted]
        untouched = moments.take(np.delete(np.arange(count), pairs.ravel()))
        merged = _merged(moments, pairs, spacing)
        moments = _Moments(*(np.concatenate(both, -1) for both in zip(untouched, merged, strict=True)))
    return Gaussians(_table_of(moments, gaussians.sh_degree), antialiased=gaussians.antialiased)

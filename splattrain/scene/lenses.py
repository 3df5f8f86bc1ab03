"""COLMAP's 18 camera models and Metashape's additions to them, as maps from rays to pixels."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from splattrain.support import limits

# In the order of their ids.
MODELS: dict[str, tuple[str, ...]] = {
    name: tuple(parameters.split())
    for name, parameters in {
        "SIMPLE_PINHOLE": "f cx cy",
        "PINHOLE": "fx fy cx cy",
        "SIMPLE_RADIAL": "f cx cy k1",
        "RADIAL": "f cx cy k1 k2",
        "OPENCV": "fx fy cx cy k1 k2 p1 p2",
        "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
        "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 d1 d2 d3",
        "FOV": "fx fy cx cy omega",
        "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
        "RADIAL_FISHEYE": "f cx cy k1 k2",
        "THIN_PRISM_FISHEYE": "fx fy cx cy k1 k2 p1 p2 k3 k4 sx1 sy1",
        "RAD_TAN_THIN_PRISM_FISHEYE": "fx fy cx cy k1 k2 k3 k4 k5 k6 p2 p1 sx1 sx2 sy1 sy2",
        "SIMPLE_DIVISION": "f cx cy k",
        "DIVISION": "fx fy cx cy k",
        "SIMPLE_FISHEYE": "f cx cy",
        "FISHEYE": "fx fy cx cy",
        "EUCM": "fx fy cx cy alpha beta",
        "EQUIRECTANGULAR": "w h",
    }.items()
}
EQUISOLID = "EQUISOLID_FISHEYE"  # Metashape's. It takes the parameters of THIN_PRISM_FISHEYE
_IN_X = ("fx", "cx", "w")  # the parameters that are in pixels across
_IN_Y = ("fy", "cy", "h")  # and down
_LARGEST_SIDE = 16 * limits.IMAGE_SIDE  # the photos may be reduced copies of what the model describes
_LARGEST_PARAMETER = 1e12
_SMALLEST_FOCAL = 1e-6
_MOST_TERMS = 6  # of a distortion polynomial


def _check_finite(values: Iterable[float]) -> None:
    if not all(abs(value) < _LARGEST_PARAMETER for value in values):
        raise ValueError("a parameter is not a finite number of a sensible size")


@dataclass(frozen=True)
class Lens:
    """A camera model and its parameters, for an image of this size."""

    model: str
    width: int
    height: int
    parameters: tuple[tuple[str, float], ...]

    @staticmethod
    def of(model: str, width: int, height: int, values: Sequence[float]) -> "Lens":
        """From parameters in COLMAP's order. Raises ValueError, with the cause, if they are unusable."""
        names = MODELS[model]
        if len(values) != len(names):
            raise ValueError(f"{model} takes {len(names)} parameters, not {len(values)}")
        if min(width, height) <= 0:
            raise ValueError(f"its size is {width}x{height}")
        if max(width, height) > _LARGEST_SIDE:
            raise ValueError(f"its size of {width}x{height} is beyond any photo")
        _check_finite(values)
        named = dict(zip(names, map(float, values), strict=True))
        if "f" in named:
            named["fx"] = named["fy"] = named.pop("f")
        if any(named.get(name, 1) < _SMALLEST_FOCAL for name in ("fx", "fy", "w", "h")):
            raise ValueError("its focal length is not positive")
        return Lens(model, width, height, tuple(named.items()))

    def with_terms(self, **terms: float) -> "Lens":
        """With terms that its COLMAP model lacks, where they are not zero. Raises ValueError.

        They are a further radial `k4`; `t1` and `t2`, which scale the tangential terms; and `shear`, of x by y.
        """
        _check_finite(terms.values())
        return replace(self, parameters=(*self.parameters, *((name, value) for name, value in terms.items() if value)))

    def __getitem__(self, name: str) -> float:
        return dict(self.parameters).get(name, 0.0)

    @property
    def is_wide(self) -> bool:
        """Whether it may see more than one pinhole view can hold."""
        return "FISHEYE" in self.model or self.model in ("EUCM", "EQUIRECTANGULAR")

    @property
    def is_pinhole(self) -> bool:
        distortion = [value for name, value in self.parameters if name not in _IN_X + _IN_Y]
        return not self.is_wide and not any(distortion)

    def resized(self, width: int, height: int) -> "Lens":
        scale = dict.fromkeys(_IN_X, width / self.width) | dict.fromkeys(_IN_Y, height / self.height)
        parameters = tuple((name, value * scale.get(name, 1)) for name, value in self.parameters)
        return Lens(self.model, width, height, parameters)

    def project(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pixel coordinates of rays in camera axes; NaN for those that the model cannot see."""
        with np.errstate(all="ignore"):
            if self.model == "EQUIRECTANGULAR":
                longitude = np.arctan2(x, z)
                latitude = np.arctan2(y, np.hypot(x, z))
                return (longitude / (2 * math.pi) + 0.5) * self["w"], (latitude / math.pi + 0.5) * self["h"]
            scale = np.where(z > 0, self._radial_scale(np.hypot(x, y), z), np.nan)
            u, v = self._distort(x * scale, y * scale)
            return self["fx"] * (u + self["shear"] * v) + self["cx"], self["fy"] * v + self["cy"]

    def _radial_scale(self, radius: np.ndarray, z: np.ndarray) -> np.ndarray:
        """What a ray's x and y are multiplied by, before any polynomial distortion."""
        radius = np.maximum(radius, 1e-12)
        if self.model == EQUISOLID:
            return np.asarray(2 * np.sin(np.arctan2(radius, z) / 2) / radius)
        if "FISHEYE" in self.model:
            return np.asarray(np.arctan2(radius, z) / radius)
        if "DIVISION" in self.model:
            return np.asarray(2 / (z + np.sqrt(z * z - 4 * self["k"] * radius**2)))
        if self.model == "EUCM":
            ellipsoid_distance = np.sqrt(self["beta"] * radius**2 + z * z)
            return np.asarray(1 / (self["alpha"] * ellipsoid_distance + (1 - self["alpha"]) * z))
        omega = self["omega"]
        if abs(omega) > 1e-9:  # the FOV model
            return np.asarray(np.arctan2(2 * math.tan(omega / 2) * radius, z) / (omega * radius))
        return 1 / z

    def _series(self, prefix: str, r2: np.ndarray) -> np.ndarray | float:
        """prefix1 * r² + prefix2 * r⁴ + ..."""
        total: np.ndarray | float = 0.0
        for power in range(1, _MOST_TERMS + 1):
            if coefficient := self[f"{prefix}{power}"]:
                total = total + coefficient * r2**power
        return total

    def _distort(self, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        r2 = u * u + v * v
        radial = (1 + self._series("k", r2)) / (1 + self._series("d", r2))
        if self.model == "RAD_TAN_THIN_PRISM_FISHEYE":  # its other terms act on the radial result
            u = u * radial
            v = v * radial
            r2 = r2 * radial**2
            radial = 1.0
        tangential_scale = 1 + self._series("t", r2)
        p1 = self["p1"] * tangential_scale
        p2 = self["p2"] * tangential_scale
        # Radial, tangential and thin-prism terms.
        return (
            u * radial + 2 * p1 * u * v + p2 * (r2 + 2 * u * u) + self._series("sx", r2),
            v * radial + 2 * p2 * u * v + p1 * (r2 + 2 * v * v) + self._series("sy", r2),
        )

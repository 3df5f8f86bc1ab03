"""How a splat's or a scene's coordinates relate to the world: its up, its metres, its sky and the place on earth."""

from typing import Annotated

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

Vector = tuple[float, float, float]
Pose = tuple[float, float, float, float, float, float]  # a camera's position, and its forward axis

FAR = 1e4  # from the origin. Coordinates beyond this are a map's, such as UTM, and need a float64 offset
DOME_INNER_EDGE = 0.7  # of a dome's radius: a Gaussian beyond it is part of the dome

# A level splat has y down, which is what SuperSplat and other viewers expect of a PLY. With north along z, x is east.
LEVEL_UP: Vector = (0.0, -1.0, 0.0)


def as_vector(values: np.ndarray) -> Vector:
    x, y, z = np.asarray(values, float).tolist()
    return x, y, z


class Similarity(msgspec.Struct, frozen=True):
    """Scale, then rotate, then translate."""

    scale: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    rotation_vector: Vector = msgspec.field(default=(0.0, 0.0, 0.0), name="turn")  # in radians
    translation: Vector = msgspec.field(default=(0.0, 0.0, 0.0), name="shift")

    def __post_init__(self) -> None:
        if not np.isfinite([self.scale, *self.rotation_vector, *self.translation]).all():
            raise ValueError("it holds a number that is not finite")

    @staticmethod
    def of(scale: float = 1.0, rotation: Rotation | None = None, translation: np.ndarray | None = None) -> "Similarity":
        rotation_vector = np.zeros(3) if rotation is None else rotation.as_rotvec()
        return Similarity(
            float(scale), as_vector(rotation_vector), as_vector(np.zeros(3) if translation is None else translation)
        )

    @property
    def rotation(self) -> Rotation:
        return Rotation.from_rotvec(self.rotation_vector)

    def apply(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(self.scale * points @ self.rotation.as_matrix().T + self.translation)

    def then(self, later: "Similarity") -> "Similarity":
        return Similarity.of(
            self.scale * later.scale, later.rotation * self.rotation, later.apply(np.array(self.translation))
        )

    def inverse(self) -> "Similarity":
        back = self.rotation.inv()
        return Similarity.of(1 / self.scale, back, -back.apply(np.array(self.translation)) / self.scale)

    def between_offsets(self, source: np.ndarray, target: np.ndarray) -> "Similarity":
        """The same motion, from coordinates that are relative to `source` to those that are relative to `target`."""
        return Similarity.of(translation=source).then(self).then(Similarity.of(translation=-target))

    def about(self, centre: np.ndarray) -> "Similarity":
        """The same motion, with `centre` in the place of the origin."""
        return Similarity.of(translation=-centre).then(self).then(Similarity.of(translation=centre))


IDENTITY = Similarity()


class Georeference(msgspec.Struct, frozen=True):
    """An origin on the WGS 84 ellipsoid, in degrees and metres."""

    latitude: Annotated[float, msgspec.Meta(ge=-90, le=90)]
    longitude: Annotated[float, msgspec.Meta(ge=-180, le=180)]
    altitude: float
    to_metres: Similarity = IDENTITY  # from the coordinates, to metres east, down and north of the origin
    crs: str | None = None  # the coordinate system that it was surveyed in, as an EPSG code or WKT


class SkyDome(msgspec.Struct, frozen=True):
    """The sphere that a splat's sky lies on."""

    centre: Vector
    radius: Annotated[float, msgspec.Meta(gt=0)]

    def __post_init__(self) -> None:
        if not np.isfinite([*self.centre, self.radius]).all():
            raise ValueError("it holds a number that is not finite")

    def after(self, motion: Similarity) -> "SkyDome":
        return SkyDome(as_vector(motion.apply(np.array(self.centre))), motion.scale * self.radius)


class World(msgspec.Struct, frozen=True):
    """The coordinates that this speaks of include a splat's `offset`."""

    up: Vector | None = None  # None until it is known
    earth: Georeference | None = None
    from_scene: Similarity = IDENTITY  # how a splat has been moved since it was trained
    scene_poses: tuple[Pose, ...] = ()  # some cameras of a splat's scene, in that scene's coordinates
    dome: SkyDome | None = None
    metres_per_unit: Annotated[float, msgspec.Meta(gt=0)] | None = None  # read it as `unit_in_metres`

    def __post_init__(self) -> None:
        if self.up is not None and not np.isclose(np.linalg.norm(self.up), 1, atol=1e-3):
            raise ValueError("its up is no unit vector")
        if not np.isfinite(self.scene_poses).all():
            raise ValueError("it holds a pose that is not finite")

    @property
    def unit_in_metres(self) -> float | None:
        """None if neither GPS, a phone nor the user has measured the scene."""
        return self.metres_per_unit if self.earth is None else self.earth.to_metres.scale

    def after(self, motion: Similarity) -> "World":
        """Once every point has been moved so."""
        up = None if self.up is None else as_vector(motion.rotation.apply(self.up))
        earth = self.earth
        if earth is not None:
            earth = msgspec.structs.replace(earth, to_metres=motion.inverse().then(earth.to_metres))
        dome = None if self.dome is None else self.dome.after(motion)
        metres_per_unit = None if self.metres_per_unit is None else self.metres_per_unit / motion.scale
        return World(up, earth, self.from_scene.then(motion), self.scene_poses, dome, metres_per_unit)


UNKNOWN_WORLD = World()


def levelling(up: np.ndarray) -> Similarity:
    """The smallest turn that takes `up` to that of a level splat."""
    return Similarity.of(rotation=Rotation.align_vectors([LEVEL_UP], [up])[0])

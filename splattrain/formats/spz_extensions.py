"""What the extensions of an SPZ file say: its axes, and its place on earth."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pymap3d
from scipy.spatial.transform import Rotation

from splattrain.formats.axes import SPZ_AXES, to_ply_axes
from splattrain.geometry.world import LEVEL_UP, UNKNOWN_WORLD, Georeference, Similarity, World, as_vector

_RECORD = struct.Struct("<II")  # type, and the length of what follows
_AXES = 0xADBE0003
_GEOREFERENCE = 0x4E530001
_HARMLESS = {0xADBE0002, 0xADBE0005, 0x4E530002}  # limits of a viewer's orbit, an environment map, custom attributes

_AXES_BY_CODE = (
    None,
    *(x + y + z for z in "BF" for y in "DU" for x in "LR"),
    *(x + y + z for y in "FB" for z in "DU" for x in "LR"),
)
_PLACEMENT = struct.Struct("<B3x3d4dd8x")  # version, origin, xyzw quaternion and scale. The system's name follows
_PLACEMENT_VERSION = 1
_EARTH_CENTRED = b"EPSG:4978"


class Stated(NamedTuple):
    axes: str | None
    world: World  # of the Gaussians once they have a PLY's axes
    notes: list[str]


def _records(data: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    while start + _RECORD.size <= len(data):
        kind, length = _RECORD.unpack_from(data, start)
        start += _RECORD.size + length
        yield kind, data[start - length : start]


def _placed_world(payload: bytes) -> World | None:
    """The extension leads from SPZ's own axes to a system at the earth's centre. None if that is not WGS 84."""
    if payload[_PLACEMENT.size :].upper() != _EARTH_CENTRED:
        return None
    version, x, y, z, *quaternion, scale = _PLACEMENT.unpack_from(payload)
    if version != _PLACEMENT_VERSION or not np.isfinite([x, y, z]).all() or not scale > 0:
        return None
    latitude, longitude, altitude = map(float, pymap3d.ecef2geodetic(x, y, z))
    ply_axes_on_earth = Rotation.from_quat(quaternion).as_matrix() @ to_ply_axes(SPZ_AXES).T
    east, north, up = pymap3d.ecef2enuv(*ply_axes_on_earth, latitude, longitude)
    rotation = Rotation.from_matrix(np.array([east, -up, north]))
    earth = Georeference(latitude, longitude, altitude, Similarity.of(scale, rotation))
    return World(up=as_vector(rotation.inv().apply(LEVEL_UP)), earth=earth)


def read(path: Path, data: bytes) -> Stated:
    records = dict(_records(data))
    axes = None
    world = None
    notes = []
    if _GEOREFERENCE in records:
        axes = SPZ_AXES
        world = _placed_world(records[_GEOREFERENCE])
        if world is None:
            notes.append(
                f"{path} has a place on earth that is not in {_EARTH_CENTRED.decode()}, and is read without it"
            )
    if _AXES in records:
        (code,) = struct.unpack("<I", records[_AXES])
        axes = _AXES_BY_CODE[code] or SPZ_AXES
    if unknown := sorted(records.keys() - {_AXES, _GEOREFERENCE, *_HARMLESS}):
        notes.append(f"{path} has an SPZ extension that is not known, {unknown[0]:#x}, and is read without it")
    return Stated(axes, world or UNKNOWN_WORLD, notes)

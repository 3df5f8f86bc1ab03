"""`RasterSettings`, in the types that the kernels take."""

from typing import NamedTuple

import numpy as np

from splattrain.backends.cpu.layout import Triple, tile_count, triple
from splattrain.backends.rasterizer import RasterSettings


class Viewpoint(NamedTuple):
    right: Triple  # the rows of the world-to-camera rotation
    down: Triple
    forward: Triple
    position: Triple
    fx: np.float32
    fy: np.float32
    cx: np.float32
    cy: np.float32
    near: np.float32
    width: int
    height: int
    tiles_across: int
    harmonics: int  # how many spherical harmonics are in use
    antialiased: bool
    hidden_transmittance: np.float32
    blur: np.float32
    has_readout: bool
    turn_across: Triple  # the four parts of the readout
    move_across: Triple
    turn_down: Triple
    move_down: Triple


def viewpoint_of(settings: RasterSettings) -> Viewpoint:
    camera = settings.camera
    if min(camera.width, camera.height) < 1:
        raise ValueError(f"cannot render {camera.width}x{camera.height} pixels")
    readout = np.zeros((4, 3)) if settings.readout is None else settings.readout.reshape(4, 3)
    return Viewpoint(
        right=triple(camera.rotation[0]),
        down=triple(camera.rotation[1]),
        forward=triple(camera.rotation[2]),
        position=triple(camera.position),
        fx=np.float32(camera.fx),
        fy=np.float32(camera.fy),
        cx=np.float32(camera.cx),
        cy=np.float32(camera.cy),
        near=np.float32(camera.near),
        width=int(camera.width),
        height=int(camera.height),
        tiles_across=tile_count(camera.width),
        harmonics=(int(settings.sh_degree) + 1) ** 2,
        antialiased=bool(settings.mode.antialiased),
        hidden_transmittance=np.float32(settings.hidden_transmittance),
        blur=np.float32(settings.blur),
        has_readout=settings.readout is not None,
        turn_across=triple(readout[0]),
        move_across=triple(readout[1]),
        turn_down=triple(readout[2]),
        move_down=triple(readout[3]),
    )

"""Training on one pixel of each 2x2 block.

That costs as little as a photo of half the size, but keeps the finest detail: nothing is averaged, and in the course
of a run each of the four pixels has its turn.
"""

from dataclasses import replace

from torch import Tensor

from splattrain.geometry.camera import Camera
from splattrain.photo import Photo

STRIDE = 2


def strided_camera(camera: Camera, first_column: int, first_row: int) -> Camera:
    """Its pixels have their centres on every second pixel from that one on."""
    return replace(
        camera,
        width=camera.width // STRIDE,
        height=camera.height // STRIDE,
        fx=camera.fx / STRIDE,
        fy=camera.fy / STRIDE,
        cx=(camera.cx - first_column - 0.5) / STRIDE + 0.5,
        cy=(camera.cy - first_row - 0.5) / STRIDE + 0.5,
    )


def strided(camera: Camera, photo: Photo, first_column: int, first_row: int) -> tuple[Camera, Photo]:
    """Every second pixel from that one on, and their camera."""
    camera = strided_camera(camera, first_column, first_row)

    def picked(planes: Tensor) -> Tensor:
        return planes[..., first_row::STRIDE, first_column::STRIDE][..., : camera.height, : camera.width].contiguous()

    return camera, Photo(
        pixels=picked(photo.pixels),
        alpha=None if photo.alpha is None else picked(photo.alpha),
        keep=None if photo.keep is None else picked(photo.keep),
        kept=None if photo.kept is None else photo.kept // STRIDE**2,  # on average. Counting would make a GPU wait
    )

"""The steps from a splat to its mesh."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from splattrain.events import ShowProgress
from splattrain.formats.rows import is_drawable
from splattrain.geometry.mesh import Colouring, Mesh, face_areas
from splattrain.geometry.regions import Box
from splattrain.geometry.splat import Splat, selected
from splattrain.geometry.world import as_vector
from splattrain.meshing import contour, pieces
from splattrain.meshing.atlas import unwrapped
from splattrain.meshing.colouring import Painter
from splattrain.meshing.evidence import Evidence, evidence_in
from splattrain.meshing.fusion import Grid
from splattrain.meshing.region import gaussian_size, longest_side, subject_region, whole_region, with_flat_foot
from splattrain.meshing.resolution import first_voxel, grid_of, widest_pit
from splattrain.meshing.simplify import simplified
from splattrain.meshing.studio import Studio
from splattrain.meshing.views import Views
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError

_SUBJECT_FACES = 100_000
_WHOLE_FACES = 500_000
_MOST_DISAGREEMENT = 0.1  # of the longest side. Beyond it the views show a haze, and no surface
_CLOSED_SCRAP = 0.005  # of the area of the largest piece
_OPEN_SCRAP = 0.0005
_COARSER = 1.5  # the step to the next voxel, if a surface has too many tunnels for so few faces
_TEXTURE_SIDES = (256, 4096)  # the least and the most that are chosen
_TEXTURE_USE = 0.4  # the share of a texture that its charts cover
_LEAST_TEXELS_PER_FACE = 4  # so that a rough surface's many charts fit


@dataclass(frozen=True)
class MeshOptions:
    whole: bool = False
    max_faces: int | None = None
    texture_size: int | None = None
    colouring: Colouring = "texture"
    closed: bool = True

    def __post_init__(self) -> None:
        for flag, value, (least, most) in (
            ("--max-faces", self.max_faces, limits.MESH_FACES),
            ("--texture-size", self.texture_size, limits.TEXTURE_SIDE),
        ):
            if value is not None and not (isinstance(value, int | np.integer) and least <= value <= most):
                raise SplatTrainError(f"{flag} cannot be {value}. Give a whole number from {least} to {most}.")

    @property
    def faces(self) -> int:
        return self.max_faces or (_WHOLE_FACES if self.whole else _SUBJECT_FACES)


class _NoSurfaceError(Exception):
    """The message is the cause, as a clause."""


def _checked_evidence(views: Views, box: Box) -> Evidence:
    evidence = evidence_in(views, box)
    if evidence is None:
        raise _NoSurfaceError("light passes through it from every side")
    if evidence.disagreement > _MOST_DISAGREEMENT * longest_side(box):
        raise _NoSurfaceError("its depth is different from every side")
    return evidence


def _surface(views: Views, grid: Grid, closed: bool, aims: np.ndarray) -> Mesh:
    """If there are `aims`, only what lies there."""
    mesh = contour.closed_surface(views, grid) if closed else contour.open_surface(views, grid)
    if not len(mesh.faces):
        raise _NoSurfaceError("its views agree on none")
    mesh = pieces.without_scraps(mesh, _CLOSED_SCRAP if closed else _OPEN_SCRAP)
    return pieces.aimed_at(mesh, aims) if len(aims) else mesh


def _texture_side(mesh: Mesh, pixel_size: float) -> int:
    """A power of two, at which a texel is about as wide as a pixel of the views."""
    texels = max(face_areas(mesh).sum() / pixel_size**2, _LEAST_TEXELS_PER_FACE * len(mesh.faces))
    side = math.sqrt(texels / _TEXTURE_USE)
    return int(np.clip(2 ** math.ceil(math.log2(side)), *_TEXTURE_SIDES))


def _textured(mesh: Mesh, painter: Painter, side: int, axes: np.ndarray) -> Mesh:
    atlas = unwrapped(mesh, side, axes)
    if atlas is None:
        raise SplatTrainError(
            f"A texture of {side}x{side} is too small for {len(mesh.faces)} faces. "
            "Give a larger --texture-size, or a lower --max-faces."
        )
    return replace(mesh, texture=painter.texture(mesh, atlas), uvs=atlas.corners / side)


def _mesh_of(
    splat: Splat, options: MeshOptions, device: str, warn: Callable[[str], None], progress: ShowProgress
) -> Mesh:
    if not len(splat.gaussians):
        raise _NoSurfaceError("it has no Gaussians")
    box, stands_alone = whole_region(splat) if options.whole else subject_region(splat)
    knows_up = bool(splat.cameras) or splat.world.up is not None
    studio = Studio(splat, box, device, warn, progress)
    views = studio.views_of_solid(from_below=not knows_up) if options.closed else studio.views_of_whole()
    evidence = _checked_evidence(views, box)
    if stands_alone and knows_up:
        box = with_flat_foot(box, evidence.points, splat.gaussians.offset)
    aims = evidence.aims[:0] if stands_alone or options.whole else evidence.aims

    progress("Fusing", 0, 1, "surface")
    grid = grid_of(box, first_voxel(box, evidence, options.faces, options.closed), evidence)
    views.fill_pits(widest_pit(grid, evidence, options.closed, gaussian_size(splat)))
    while True:
        mesh = simplified(_surface(views, grid, options.closed, aims), options.faces)
        if len(mesh.faces) <= options.faces:
            break
        grid = grid_of(box, _COARSER * grid.voxel, evidence)
    progress("Fusing", 1, 1, "surface")

    if options.colouring != "none":
        painter = Painter(views, studio.pixels(views), grid.truncation)
        mesh = replace(mesh, colours=painter.vertex_colours(mesh))
        if options.colouring == "texture":
            mesh = _textured(mesh, painter, options.texture_size or _texture_side(mesh, evidence.pixel_size), box.axes)
    world = msgspec.structs.replace(splat.world, up=as_vector(-box.axes[1]))
    return replace(mesh, vertices=mesh.vertices + splat.gaussians.offset, world=world)


def build_mesh(
    splat: Splat, options: MeshOptions, device: str, warn: Callable[[str], None], progress: ShowProgress, name: object
) -> Mesh:
    """`name` stands for the splat in errors."""
    contour.marching_cubes()  # so that a missing library fails before the work
    try:
        return _mesh_of(selected(splat, is_drawable(splat.gaussians.table)), options, device, warn, progress)
    except _NoSurfaceError as error:
        raise SplatTrainError(
            f"{name} has no surface to mesh: {error}. Look at it in splattrain view. If it is a haze, train for longer."
        ) from error

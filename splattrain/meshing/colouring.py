"""A surface's colours, from renders of the splat. Unlike photos, those share one exposure, so they leave no seams."""

import math

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from splattrain.backends.cpu.jit import kernel
from splattrain.geometry.mesh import Mesh, unit_vectors, vertex_normals
from splattrain.meshing.atlas import NO_FACE, Atlas
from splattrain.meshing.views import Views, projected
from splattrain.support.system import thread_count
from splattrain.support.threads import in_order

_MADE_UP_WEIGHT = 1e-3  # a splat's colours are right only from where the photos were taken
_LEAST_COSINE = 0.05
_HIDDEN = 3.0  # in tolerances behind the surface that a view shows
_POINTS_PER_TASK = 2**15
_NEIGHBOURS = 32  # that an unseen vertex takes its colour from
_GREY = 128


@kernel
def _sum_colours(
    views: np.ndarray,
    depths: np.ndarray,
    pixels: np.ndarray,
    tolerance: float,
    points: np.ndarray,
    normals: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Of red, green, blue and alpha. A view counts for more the larger it shows the surface at a point."""
    for view in views:
        for index in range(len(points)):
            x, y, z = points[index, 0], points[index, 1], points[index, 2]
            to_x, to_y, to_z = view.position[0] - x, view.position[1] - y, view.position[2] - z
            facing = to_x * normals[index, 0] + to_y * normals[index, 1] + to_z * normals[index, 2]
            if facing <= 0:
                continue
            column, row, depth = projected(view, x, y, z)
            if not (depth > 0 and 0.5 <= column < view.width - 0.5 and 0.5 <= row < view.height - 0.5):
                continue
            behind = max(depth - depths[view.start + int(row) * view.width + int(column)], 0.0) / tolerance
            cosine = facing / math.sqrt(to_x * to_x + to_y * to_y + to_z * to_z)
            if behind >= _HIDDEN or cosine < _LEAST_COSINE:
                continue
            weight = view.weight * (cosine * view.focal * tolerance / depth) ** 2 * (1 - behind / _HIDDEN) ** 2
            left, top = int(column - 0.5), int(row - 0.5)
            for down in range(2):
                for right in range(2):
                    share = (1 - abs(column - 0.5 - left - right)) * (1 - abs(row - 0.5 - top - down))
                    pixel = view.start + (top + down) * view.width + left + right
                    for channel in range(4):
                        sums[index, channel] += weight * share * pixels[pixel, channel]


class Painter:
    def __init__(self, views: Views, pixels: np.ndarray, tolerance: float) -> None:
        """`pixels` are the views' RGBA over black. A mesh lies within `tolerance` of the depth that they show."""
        self._depths = views.depths
        self._pixels = pixels
        self._tolerance = tolerance
        self._table = views.table.copy()
        self._table["weight"] = [1 if each.is_photo else _MADE_UP_WEIGHT for each in views.viewpoints]

    def _seen_colours(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """NaN where no view shows a point."""
        sums = np.zeros((len(points), 4))
        _sum_colours(self._table, self._depths, self._pixels, self._tolerance, points, normals, sums)
        with np.errstate(all="ignore"):
            return np.where(sums[:, 3:] > 0, (255 * sums[:, :3] / sums[:, 3:]).clip(0, 255), np.nan)

    def vertex_colours(self, mesh: Mesh) -> np.ndarray:
        """A vertex that no view shows takes the colours of the nearest that some do."""
        colours = self._seen_colours(np.ascontiguousarray(mesh.vertices), vertex_normals(mesh))
        is_seen = np.isfinite(colours[:, 0])
        if not is_seen.any():
            return np.full(colours.shape, _GREY, np.uint8)
        ranks = 1 + np.arange(min(_NEIGHBOURS, is_seen.sum()))
        _, nearest = KDTree(mesh.vertices[is_seen]).query(mesh.vertices[~is_seen], ranks)
        colours[~is_seen] = colours[is_seen][nearest].mean(1)
        return colours.round().astype(np.uint8)

    def texture(self, mesh: Mesh, atlas: Atlas) -> np.ndarray:
        """Where no view shows the mesh, it blends the colours of its vertices."""
        assert mesh.colours is not None
        at_vertices = (mesh.vertices, vertex_normals(mesh), mesh.colours)
        side = len(atlas.owners)
        texels = np.flatnonzero(atlas.owners != NO_FACE)
        texture = np.zeros((side, side, 3), np.uint8)

        def paint(first: int) -> None:
            rows, columns = np.divmod(texels[first : first + _POINTS_PER_TASK], side)
            faces = atlas.owners[rows, columns]
            corners = mesh.faces[faces]
            shares = _barycentric(atlas.corners[faces], np.stack([columns, rows], 1) + 0.5)
            points, normals, blended = (np.einsum("nc,ncv->nv", shares, each[corners]) for each in at_vertices)
            seen = self._seen_colours(points, unit_vectors(normals))
            texture[rows, columns] = np.where(np.isnan(seen), blended, seen).round()

        list(in_order(paint, range(0, len(texels), _POINTS_PER_TASK), thread_count()))
        # From far off, a viewer blends texels that are far apart.
        nearest = ndimage.distance_transform_edt(atlas.owners == NO_FACE, return_distances=False, return_indices=True)
        return np.asarray(texture[tuple(nearest)])


def _barycentric(corners: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`[N, 3]`: the shares of its triangle's corners in each place. One outside is moved to an edge."""
    to_corners = corners - places[:, None]
    one, other = np.roll(to_corners, -1, axis=1), np.roll(to_corners, -2, axis=1)
    areas = np.maximum(one[..., 0] * other[..., 1] - one[..., 1] * other[..., 0], np.finfo(float).tiny)
    return np.asarray(areas / areas.sum(1, keepdims=True))

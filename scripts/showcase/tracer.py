"""A small ray tracer for triangle meshes, with z up.

The diffuse light is traced once for each vertex, so the shadows are soft and the photos have no noise.
Reflections depend on the view, and are traced for each pixel.
"""

from typing import NamedTuple

import numpy as np
from numba import njit, prange

# A vertex is a row of these columns.
POSITION = 0
NORMAL = 3
COLOUR = 6  # linear RGB: the albedo before `with_light`, and the light that leaves the vertex after it
GLOSS = 9  # the share of light that is mirrored head-on
THIN = 10  # 1 for a leaf, which light passes through
TEXTURED = 11  # 1 where the colour is multiplied by the table's texture
COLUMNS = 12

TEXTURE_REACH = 3.2  # the texture covers x and y within this distance of 0
BACKDROP = (0.016, 0.034, 0.044)
FADE_FROM = 1.5  # between these distances from the middle, the table fades into the backdrop
FADE_TO = 3.2

SUN = (-0.6, -0.4, 0.693)
SUN_SPREAD = 0.075
SUN_POWER = np.array([1.45, 1.28, 1.02])
SUN_RAYS = 32
SKY_POWER = np.array([0.45, 0.52, 0.64])
SKY_RAYS = 64
BOUNCED_LIGHT = np.array([0.1, 0.08, 0.065])
LEAF_LEAST_COSINE = 0.55
WINDOW_BRIGHTNESS = 22.0

FACES_PER_BOX = 4
STACK_DEPTH = 96
RAY_BIAS = 2e-3
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))

Vector = tuple[float, float, float]
kernel = njit(fastmath=True, error_model="numpy", cache=True)
parallel_kernel = njit(fastmath=True, error_model="numpy", cache=True, parallel=True)


class Mesh(NamedTuple):
    vertices: np.ndarray  # [V, COLUMNS]
    faces: np.ndarray  # [F, 3]


class Hierarchy(NamedTuple):
    """A bounding volume hierarchy. An inner node has a count of 0, and its children are `first` and the next."""

    boxes: np.ndarray  # [node, low or high, 3]
    first: np.ndarray
    count: np.ndarray
    faces: np.ndarray  # in the order of the leaves
    corners: np.ndarray  # [F, 3, 3]


def build_hierarchy(mesh: Mesh) -> Hierarchy:
    corners = mesh.vertices[mesh.faces, POSITION:NORMAL]
    low = corners.min(1)
    high = corners.max(1)
    centres = (low + high) / 2
    groups = [np.arange(len(corners))]
    boxes, first, count, order = [], [], [], []
    for group in groups:  # the list grows as nodes are split
        boxes.append((low[group].min(0), high[group].max(0)))
        if len(group) <= FACES_PER_BOX:
            first.append(len(order))
            count.append(len(group))
            order.extend(group)
            continue
        places = centres[group]
        places = places[:, np.ptp(places, axis=0).argmax()]
        middle = np.count_nonzero(places < (places.min() + places.max()) / 2) or len(group) // 2
        first.append(len(groups))
        count.append(0)
        by_place = group[places.argsort()]
        groups += [by_place[:middle], by_place[middle:]]
    return Hierarchy(np.array(boxes), np.array(first), np.array(count), mesh.faces[order], corners[order])


@kernel
def _vector(values: np.ndarray, start: int = 0) -> Vector:
    return values[start], values[start + 1], values[start + 2]


@kernel
def _along(start: Vector, direction: Vector, distance: float) -> Vector:
    return start[0] + distance * direction[0], start[1] + distance * direction[1], start[2] + distance * direction[2]


@kernel
def _mix(first: Vector, second: Vector, share: float) -> Vector:
    return _along(first, _along(second, first, -1.0), share)


@kernel
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def _unit(a: Vector) -> Vector:
    return _along((0.0, 0.0, 0.0), a, 1 / np.sqrt(_dot(a, a)))


@kernel
def _smoothstep(low: float, high: float, value: float) -> float:
    share = min(max((value - low) / (high - low), 0.0), 1.0)
    return share * share * (3 - 2 * share)


@njit(fastmath=True, error_model="numpy", inline="always")
def _meets_box(boxes: np.ndarray, node: int, origin: Vector, inverse: Vector, reach: float) -> bool:
    enters = 0.0
    leaves = reach
    for axis in range(3):
        to_low = (boxes[node, 0, axis] - origin[axis]) * inverse[axis]
        to_high = (boxes[node, 1, axis] - origin[axis]) * inverse[axis]
        enters = max(enters, min(to_low, to_high))
        leaves = min(leaves, max(to_low, to_high))
    return enters <= leaves


@kernel
def _first_hit(tree: Hierarchy, stack: np.ndarray, origin: Vector, ray: Vector) -> tuple[int, float, float]:
    """The face, or -1, and the weights of its second and third corners, by the Möller-Trumbore test."""
    boxes, first, count, _, corners = tree
    inverse = (1 / ray[0], 1 / ray[1], 1 / ray[2])
    hit = (-1, 0.0, 0.0)
    nearest = 1e9
    stack[0] = 0
    depth = 1
    while depth > 0:
        depth -= 1
        node = stack[depth]
        if not _meets_box(boxes, node, origin, inverse, nearest):
            continue
        if count[node] == 0:
            stack[depth] = first[node]
            stack[depth + 1] = first[node] + 1
            depth += 2
            continue
        for face in range(first[node], first[node] + count[node]):
            corner = _vector(corners[face, 0])
            edge_u = _along(_vector(corners[face, 1]), corner, -1.0)
            edge_v = _along(_vector(corners[face, 2]), corner, -1.0)
            across_v = _cross(ray, edge_v)
            determinant = _dot(edge_u, across_v)
            if determinant == 0:
                continue
            from_corner = _along(origin, corner, -1.0)
            across_u = _cross(from_corner, edge_u)
            u = _dot(from_corner, across_v) / determinant
            v = _dot(ray, across_u) / determinant
            distance = _dot(edge_v, across_u) / determinant
            if u >= 0 and v >= 0 and u + v <= 1 and RAY_BIAS < distance < nearest:
                nearest = distance
                hit = (face, u, v)
    return hit


@parallel_kernel
def _irradiance(tree: Hierarchy, vertices: np.ndarray, lights: np.ndarray) -> np.ndarray:
    """For each vertex, the mean cosine of the directions `lights`, in which a shadowed one counts as 0."""
    total = np.zeros(len(vertices))
    for index in prange(len(vertices)):
        vertex = vertices[index]
        stack = np.empty(STACK_DEPTH, np.int64)
        for light in lights:
            cosine = _dot(_vector(vertex, NORMAL), _vector(light))
            if vertex[THIN]:
                cosine = max(abs(cosine), LEAF_LEAST_COSINE)
            if cosine > 0 and _first_hit(tree, stack, _vector(vertex, POSITION), _vector(light))[0] < 0:
                total[index] += cosine
    return total / len(lights)


def spiral(count: int) -> np.ndarray:
    """`[count, 2]`, spread evenly over the unit disc."""
    index = np.arange(count)
    angle = GOLDEN_ANGLE * index
    return np.sqrt((index + 0.5) / count)[:, None] * np.stack([np.cos(angle), np.sin(angle)], -1)


def with_light(tree: Hierarchy, vertices: np.ndarray) -> np.ndarray:
    sun = SUN + SUN_SPREAD * np.pad(spiral(SUN_RAYS), ((0, 0), (0, 1)))
    disc = spiral(SKY_RAYS)
    sky = np.column_stack([disc, np.sqrt(1 - np.sum(disc**2, -1))])
    light = BOUNCED_LIGHT + np.outer(_irradiance(tree, vertices, sun), SUN_POWER)
    light += np.outer(_irradiance(tree, vertices, sky), SKY_POWER)
    lit = vertices.copy()
    lit[:, COLOUR:GLOSS] *= light
    return lit


@kernel
def _interpolate(vertices: np.ndarray, face: np.ndarray, u: float, v: float, point: np.ndarray) -> None:
    for column in range(COLUMNS):
        point[column] = (1 - u - v) * vertices[face[0], column]
        point[column] += u * vertices[face[1], column] + v * vertices[face[2], column]


@kernel
def _diffuse(point: np.ndarray, texture: np.ndarray) -> Vector:
    red, green, blue = _vector(point, COLOUR)
    x, y, _ = _vector(point, POSITION)
    fade = _smoothstep(FADE_FROM, FADE_TO, np.sqrt(x * x + y * y))
    if point[TEXTURED] > 0 and fade < 1:
        texels_per_unit = len(texture) / (2 * TEXTURE_REACH)
        texel = texture[int((y + TEXTURE_REACH) * texels_per_unit), int((x + TEXTURE_REACH) * texels_per_unit)]
        red, green, blue = red * texel[0], green * texel[1], blue * texel[2]
    return _mix((red, green, blue), BACKDROP, 1 - (1 - fade) ** 2)


@kernel
def _surroundings(ray: Vector) -> Vector:
    """What a glossy surface mirrors beyond the scene: a bright window, and a dim ceiling."""
    window = WINDOW_BRIGHTNESS * _smoothstep(0.9, 0.97, _dot(ray, SUN))
    return _along(BACKDROP, (1.0, 0.97, 0.92), window + _smoothstep(0.2, 0.9, ray[2]))


@parallel_kernel
def trace(
    tree: Hierarchy, vertices: np.ndarray, texture: np.ndarray, origin: Vector, rays: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For rays `[H, W, 3]`, the linear colours and the points that they meet, which are NaN where they meet none."""
    colours = np.empty(rays.shape)
    points = np.full(rays.shape, np.nan)
    for row in prange(len(rays)):
        stack = np.empty(STACK_DEPTH, np.int64)
        point = np.empty(COLUMNS)
        for column in range(rays.shape[1]):
            ray = _unit(_vector(rays[row, column]))
            face, u, v = _first_hit(tree, stack, origin, ray)
            if face < 0:
                colours[row, column] = BACKDROP
                continue
            _interpolate(vertices, tree.faces[face], u, v, point)
            points[row, column] = _vector(point, POSITION)
            colour = _diffuse(point, texture)
            if point[GLOSS] > 0:
                normal = _unit(_vector(point, NORMAL))
                cosine = _dot(ray, normal)
                fresnel = point[GLOSS] + (1 - point[GLOSS]) * (1 - abs(cosine)) ** 5  # Schlick's
                ray = _along(ray, normal, -2 * cosine)
                face, u, v = _first_hit(tree, stack, _vector(point, POSITION), ray)
                mirrored = _surroundings(ray)
                if face >= 0:
                    _interpolate(vertices, tree.faces[face], u, v, point)
                    mirrored = _diffuse(point, texture)
                colour = _mix(colour, mirrored, fresnel)
            colours[row, column] = colour
    return colours, points

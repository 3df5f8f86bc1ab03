"""The scene: a potted maple and a tea set, on a printed cloth on a wooden table. z is up."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.transform import Rotation
from tracer import COLOUR, COLUMNS, GLOSS, NORMAL, POSITION, TEXTURE_REACH, TEXTURED, THIN, Mesh

Random = np.random.Generator

BARK = np.array([0.2, 0.125, 0.08])
MOSS = np.array([0.09, 0.15, 0.02])
CELADON = np.array([0.05, 0.26, 0.25])
PORCELAIN = np.array([0.78, 0.76, 0.7])
COBALT = np.array([0.015, 0.05, 0.3])
BRASS = np.array([0.7, 0.42, 0.1])
OAK = np.array([0.3, 0.145, 0.055])
INDIGO = np.array([0.018, 0.045, 0.13])
LINEN = np.array([0.6, 0.6, 0.55])
AUTUMN = np.array([[0.5, 0.015, 0.012], [0.85, 0.07, 0.015], [0.95, 0.27, 0.02], [0.95, 0.58, 0.05]])
GLAZE_GLOSS = 0.05

TEXELS = 2048
TABLE_VERTICES = 220  # along a side
PLANK_WIDTH = 0.55
CLOTH_HALF_SIZE = (1.0, 0.68)
CLOTH_ANGLE = 0.3
WAVE_RADIUS = 0.13

# Curves are given by a few knots: (x, y, z, radius) for a tube, and (radius, z) for the outline of a vessel.
TRUNK = [
    (-0.1, 0, 0.24, 0.15), (-0.11, 0, 0.36, 0.085), (0.03, -0.03, 0.54, 0.07), (0.08, 0.04, 0.72, 0.058),
    (-0.08, 0.03, 0.92, 0.044), (-0.07, -0.02, 1.12, 0.028), (0, 0, 1.3, 0.012),
]  # fmt: skip
POT = [(0.3, 0), (0.31, 0.03), (0.41, 0.1), (0.46, 0.2), (0.455, 0.255), (0.485, 0.285), (0.46, 0.3), (0.42, 0.26)]
MOUND = [(0.44, 0.265), (0.33, 0.305), (0.16, 0.335), (0.001, 0.34)]
TEAPOT = [
    (0.11, 0), (0.185, 0.06), (0.205, 0.14), (0.165, 0.23), (0.1, 0.265), (0.09, 0.28), (0.03, 0.3), (0.016, 0.315),
    (0.028, 0.34), (0.001, 0.36),
]  # fmt: skip
SPOUT = [(0.17, 0, 0.09, 0.05), (0.26, 0, 0.14, 0.03), (0.29, 0, 0.22, 0.02), (0.34, 0, 0.26, 0.015)]
HANDLE = [(-0.14, 0, 0.24, 0.009), (-0.15, 0, 0.4, 0.009), (0, 0, 0.51, 0.012), (0.15, 0, 0.4, 0.009),
          (0.14, 0, 0.24, 0.009)]  # fmt: skip
CUP = [(0.045, 0), (0.05, 0.015), (0.088, 0.06), (0.1, 0.12), (0.092, 0.12), (0.075, 0.06), (0.001, 0.03)]

TREE_PLACE = (-0.15, 0.15, 0)
TEAPOT_PLACE = (0.62, -0.33, 0)
CUP_PLACES = [(0.24, -0.62, 0), (-0.04, -0.72, 0)]

# Where a bough leaves the trunk, as a share of its length; the middle of the bough's foliage; and its radius.
BOUGHS = [
    (0.4, (0.58, -0.05, 0.8), 0.3), (0.52, (-0.55, -0.12, 0.88), 0.3), (0.55, (0.05, 0.5, 0.95), 0.28),
    (0.68, (0.34, -0.2, 1.12), 0.25), (0.76, (-0.36, 0.16, 1.2), 0.25), (0.95, (0.02, 0, 1.42), 0.27),
]  # fmt: skip
TWIGS_PER_BOUGH = 34
LEAVES_PER_TWIG = 13
FALLEN_LEAVES = 60
LEAF_RADIUS = 0.046
LEAF_OUTLINE = [0.55, 0.3, 0.85, 0.36, 1, 0.36, 0.85, 0.3, 0.55]  # the tips of five lobes, and the notches between


def spline(knots: ArrayLike, count: int) -> np.ndarray:
    return CubicSpline(np.linspace(0, 1, len(knots)), knots)(np.linspace(0, 1, count))


def noise(random: Random, shape: tuple[int, int], blur: ArrayLike) -> np.ndarray:
    """Smooth, with a standard deviation of 1."""
    values = gaussian_filter(random.normal(size=shape), blur, mode="wrap")
    return values / values.std()


def surface(grid: np.ndarray, colour: ArrayLike, gloss: float = 0) -> Mesh:
    """A mesh through a grid of points `[rows, columns, 3]`."""
    rows, columns, _ = grid.shape
    normals = np.cross(np.gradient(grid, axis=1), np.gradient(grid, axis=0))
    vertices = np.zeros((rows, columns, COLUMNS))
    vertices[..., POSITION:NORMAL] = grid
    vertices[..., NORMAL:COLOUR] = normals / np.linalg.norm(normals, axis=-1, keepdims=True)
    vertices[..., COLOUR:GLOSS] = np.clip(colour, 0, 1)
    vertices[..., GLOSS] = gloss
    corner = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
    faces = np.concatenate([np.add(corner, (0, 1, columns)), np.add(corner, (1, columns + 1, columns))])
    return Mesh(vertices.reshape(-1, COLUMNS), faces)


def lathe(outline: ArrayLike, rows: int, columns: int) -> np.ndarray:
    """The grid of an outline that is turned about z."""
    radius, z = spline(outline, rows).T[..., None]
    angle = np.linspace(0, 2 * np.pi, columns)
    return np.stack(np.broadcast_arrays(radius * np.cos(angle), radius * np.sin(angle), z), -1)


def tube(knots: ArrayLike, rows: int, columns: int, swelling: ArrayLike = 1) -> np.ndarray:
    """The grid of a tube. `swelling` multiplies its radius at each point of the grid."""
    path = spline(knots, rows)
    tangent = np.gradient(path[:, :3], axis=0)
    tangent /= np.linalg.norm(tangent, axis=-1, keepdims=True)
    side = np.cross((0.01, 1, 0.01), tangent)
    side /= np.linalg.norm(side, axis=-1, keepdims=True)
    angle = np.linspace(0, 2 * np.pi, columns)[:, None]
    outwards = np.cos(angle) * side[:, None] + np.sin(angle) * np.cross(tangent, side)[:, None]
    return path[:, None, :3] + (path[:, None, 3] * swelling)[..., None] * outwards


def joined(meshes: list[Mesh], place: ArrayLike = (0, 0, 0)) -> Mesh:
    starts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes[:-1]])
    vertices = np.concatenate([mesh.vertices for mesh in meshes])
    vertices[:, POSITION:NORMAL] += place
    return Mesh(vertices, np.concatenate([mesh.faces + start for mesh, start in zip(meshes, starts, strict=True)]))


def leaf(random: Random, place: np.ndarray, tilt: float, hue: float) -> Mesh:
    """`hue` runs from 0 for dark red to 1 for yellow."""
    angle = np.linspace(-2, 2, len(LEAF_OUTLINE))
    rim = np.stack([np.cos(angle), np.sin(angle), np.zeros_like(angle)], -1) * np.array(LEAF_OUTLINE)[:, None]
    rotation = Rotation.from_euler("zxy", [random.uniform(0, 2 * np.pi), *random.normal(0, tilt, 2)])
    shape = np.vstack([(-0.1, 0, 0), rim]) * LEAF_RADIUS * random.uniform(0.75, 1.2)
    vertices = np.zeros((len(shape), COLUMNS))
    vertices[:, POSITION:NORMAL] = place + rotation.apply(shape)
    vertices[:, NORMAL:COLOUR] = rotation.apply((0, 0, 1))
    vertices[:, COLOUR:GLOSS] = [np.interp(hue, np.linspace(0, 1, len(AUTUMN)), channel) for channel in AUTUMN.T]
    vertices[:, THIN] = 1
    return Mesh(vertices, np.array([(0, index, index + 1) for index in range(1, len(rim))]))


def limb(random: Random, start: np.ndarray, end: np.ndarray, radius: float, tip_radius: float) -> np.ndarray:
    """The knots of a crooked, tapering branch."""
    knots = np.linspace((*start, radius), (*end, tip_radius), 5)
    knots[1:-1, :3] += random.normal(0, 0.045 * np.linalg.norm(end - start), (3, 3))
    return knots


def bough(random: Random, start: np.ndarray, middle: np.ndarray, radius: float) -> Mesh:
    knots = limb(random, start[:3], middle - (0, 0, 0.05), 0.55 * start[3], 0.008)
    meshes = [surface(tube(knots, 30, 12), BARK)]
    forks = spline(knots, 30)[15:, :3]
    bough_hue = random.uniform(0.25, 0.5)
    for _ in range(TWIGS_PER_BOUGH):
        angle = random.uniform(0, 2 * np.pi)
        reach = np.sqrt(random.random())
        tip = middle + radius * np.array([reach * np.cos(angle), reach * np.sin(angle), 0.42 * (1 - reach**2)])
        twig = limb(random, random.choice(forks), tip, 0.006, 0.002)
        meshes.append(surface(tube(twig, 8, 5), BARK))
        twig_hue = random.normal(bough_hue, 0.17)
        for place in tip + random.normal(0, (0.042, 0.042, 0.018), (LEAVES_PER_TWIG, 3)):
            meshes.append(leaf(random, place, tilt=0.55, hue=random.normal(twig_hue, 0.12)))
    return joined(meshes)


def potted_maple(random: Random) -> Mesh:
    furrows = noise(random, (140, 70), (5, 0.8))
    trunk = surface(tube(TRUNK, 140, 70, 1 + 0.07 * furrows), BARK * (1 + 0.3 * furrows[..., None]))

    pot = lathe(POT, 48, 289)
    flutes = np.cos(np.linspace(0, 2 * np.pi * 36, 289)) * np.sin(np.pi * (pot[..., 2] / 0.25).clip(0, 1))
    pot[..., :2] *= 1 + 0.012 * flutes[..., None]
    glaze = CELADON * (1 + 0.2 * flutes[..., None])

    mound = lathe(MOUND, 50, 200)
    texels = np.moveaxis(mound[..., :2] + 0.5, -1, 0) * 200
    tufts = map_coordinates(noise(random, (200, 200), 2.5), texels)
    mound[..., 2] += 0.007 * tufts
    moss = MOSS * (1 + 0.25 * tufts[..., None] + random.normal(0, 0.15, (50, 200, 1)))

    meshes = [trunk, surface(pot, glaze, GLAZE_GLOSS), surface(mound, moss)]
    trunk_path = spline(TRUNK, 101)
    for share, middle, radius in BOUGHS:
        meshes.append(bough(random, trunk_path[round(100 * share)], np.array(middle), radius))
    return joined(meshes, TREE_PLACE)


def porcelain(grid: np.ndarray, band: tuple[float, float], repeats: int) -> Mesh:
    """White, with a blue lattice between the two heights of `band`."""
    x, y, z = np.moveaxis(grid, -1, 0)
    height = (z - band[0]) / (band[1] - band[0])
    lattice = np.abs(np.cos(repeats * np.arctan2(y, x)) + np.cos(4 * np.pi * height)) < 0.4
    is_blue = np.where(np.abs(height - 0.5) < 0.5, lattice, np.abs(height - 0.5) < 0.6)
    return surface(grid, np.where(is_blue[..., None], COBALT, PORCELAIN), GLAZE_GLOSS)


def tea_set() -> Mesh:
    body = porcelain(lathe(TEAPOT, 130, 180), band=(0.07, 0.2), repeats=14)
    spout = surface(tube(SPOUT, 24, 20), PORCELAIN, GLAZE_GLOSS)
    handle = surface(tube(HANDLE, 50, 10), BRASS, gloss=0.15)
    cup = porcelain(lathe(CUP, 70, 90), band=(0.05, 0.105), repeats=9)
    return joined([joined([body, spout, handle], TEAPOT_PLACE), *(joined([cup], place) for place in CUP_PLACES)])


def table() -> Mesh:
    """Its vertices are closest in the middle, where the shadows fall."""
    steps = TEXTURE_REACH * np.sinh(np.linspace(-2, 2, TABLE_VERTICES)) / np.sinh(2)
    x, y = np.meshgrid(steps, steps)
    mesh = surface(np.stack([x, y, np.zeros_like(x)], -1), colour=1)
    mesh.vertices[:, TEXTURED] = 1
    return mesh


def wood(random: Random, y: np.ndarray) -> np.ndarray:
    plank, across = np.divmod(y / PLANK_WIDTH, 1)
    drift = noise(random, y.shape, (22, 160))
    rings = np.sin(75 * y + 4 * drift + 40 * plank) ** 4
    fibres = noise(random, y.shape, (0.9, 30))
    shade = 1 + 0.16 * np.sin(2.4 * plank) - 0.3 * rings + 0.1 * fibres
    return OAK * np.where(across < 0.02, 0.2, shade)[..., None]


def printed_waves(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Rows of ringed discs, each of which overlaps the row behind."""
    x = x / WAVE_RADIUS
    y = y / WAVE_RADIUS
    radius = np.ones_like(x)
    for rows_ahead in range(3):
        row = np.floor(2 * y) + 1 - rows_ahead
        distance = np.hypot((x + row) % 2 - 1, y - row / 2)
        radius = np.where(distance < 1, distance, radius)
    return np.where((4 * radius % 1 > 0.68)[..., None], LINEN, INDIGO)


def table_texture(random: Random) -> np.ndarray:
    steps = np.linspace(-TEXTURE_REACH, TEXTURE_REACH, TEXELS)
    x, y = np.meshgrid(steps, steps)
    along = np.cos(CLOTH_ANGLE) * x + np.sin(CLOTH_ANGLE) * y
    across = np.cos(CLOTH_ANGLE) * y - np.sin(CLOTH_ANGLE) * x
    from_edge = np.minimum(CLOTH_HALF_SIZE[0] - np.abs(along), CLOTH_HALF_SIZE[1] - np.abs(across))[..., None]
    layers = {0.06: printed_waves(along, across), 0.045: LINEN, 0: INDIGO}  # by their distance from the cloth's edge
    texture = np.select([from_edge > margin for margin in layers], list(layers.values()), wood(random, y))
    return gaussian_filter(texture, (0.6, 0.6, 0))


def still_life() -> tuple[Mesh, np.ndarray]:
    """The mesh, and the texture of its table."""
    random = np.random.default_rng(0)
    places = random.normal((-0.2, -0.1, 0.012), (0.7, 0.7, 0.002), (FALLEN_LEAVES, 3))
    fallen = [leaf(random, place, tilt=0.12, hue=random.random()) for place in places]
    return joined([table(), potted_maple(random), tea_set(), *fallen]), table_texture(random)

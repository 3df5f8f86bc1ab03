"""Meshes of hand-made splats have the true shape and colours, as trimesh measures them."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from trimesh.graph import connected_component_labels

from splattrain import SplatTrainError, make_mesh
from splattrain.geometry.mesh import Mesh
from splattrain.meshing import cameras, contour
from splattrain.meshing.atlas import unwrapped
from splattrain.meshing.simplify import simplified
from tests.support.solids import BLUE, RED, as_trimesh, camera_at, discs_on, ring_of_cameras, without_floor
from tests.support.surfaces import Rectangle, gaussians_of

SIDES = np.array([1.6, 1.0, 0.8])
BOX = trimesh.creation.box(SIDES)


def test_an_object_without_an_underside_becomes_a_solid_with_a_flat_foot_and_its_colours():
    mesh = make_mesh(discs_on(without_floor(BOX)), ring_of_cameras(), max_faces=600)
    solid = as_trimesh(mesh)
    assert solid.is_volume and solid.euler_number == 2 and len(mesh.faces) <= 600
    np.testing.assert_allclose(solid.extents, SIDES, atol=0.2)
    assert solid.volume == pytest.approx(BOX.volume, rel=0.3)
    is_foot = solid.triangles[..., 1].min(1) > solid.bounds[1, 1] - 0.01
    assert solid.area_faces[is_foot].sum() > 0.7 * SIDES[0] * SIDES[2]

    columns, rows = (mesh.uvs.mean(1) * len(mesh.texture)).astype(int).T
    x = mesh.vertices[mesh.faces, 0].mean(1)
    for is_there, colour in ((x > 0.4, RED), (x < -0.4, BLUE)):
        assert np.abs(mesh.texture[rows, columns][is_there & ~is_foot] / 255 - colour).max() < 0.06


def test_a_ring_without_cameras_keeps_its_hole_and_its_place_on_a_map():
    ring = trimesh.creation.torus(0.7, 0.25)
    offset = np.array([500_000.0, 100, 4_000_000])
    mesh = make_mesh(replace(discs_on(ring, 0.07), offset=offset), max_faces=1000)
    solid = as_trimesh(replace(mesh, vertices=mesh.vertices - offset))
    assert solid.is_volume and solid.euler_number == 0
    x, y, z = solid.vertices.T
    assert np.abs(np.hypot(np.hypot(x, y) - 0.7, z) - 0.25).max() < 0.05


def test_the_subject_is_cut_from_its_ground_and_the_whole_is_one_open_sheet(monkeypatch):
    monkeypatch.setattr(contour, "_TILE", 5)
    ground = Rectangle((0, 0.5, 0), (8, 8)).discs(0.1)
    splat = gaussians_of(discs_on(without_floor(BOX)).table, ground)
    subject = as_trimesh(make_mesh(splat, ring_of_cameras(), max_faces=1000))
    assert subject.is_volume and subject.extents.max() < 5

    drone = [camera_at((x, -7, z - 1), (x, 0, z)) for x in (-3, -1, 1, 3) for z in (-3, -1, 1, 3)]
    whole = as_trimesh(make_mesh(splat, drone, whole=True, max_faces=2000))
    assert not whole.is_watertight
    assert whole.area_faces @ -whole.face_normals[:, 1] == pytest.approx(64, rel=0.15)
    is_ground = np.abs(whole.vertices[:, [0, 2]]).max(1) > 1.3
    assert len(set(connected_component_labels(whole.edges)[is_ground])) == 1
    assert np.median(np.abs(whole.vertices[is_ground, 1] - 0.5)) < 0.02
    assert whole.bounds[0, 1] == pytest.approx(-0.5, abs=0.1)


def test_a_room_without_cameras_is_seen_from_inside(monkeypatch):
    monkeypatch.setattr(cameras, "_ROOM_PLACES", 6)
    walls = as_trimesh(make_mesh(discs_on(BOX, 0.07), whole=True, max_faces=500))
    faces_inward = np.sum(walls.face_normals * walls.triangles_center, axis=1) < 0
    assert walls.area_faces[faces_inward].sum() > 0.95 * walls.area
    assert walls.area == pytest.approx(BOX.area, rel=0.2)


@pytest.mark.parametrize("rows", [slice(0), slice(1), slice(None)])
def test_a_splat_that_light_passes_through_is_refused(rows):
    haze = discs_on(BOX, 0.2).select(rows)
    haze.logit_opacities[:] = -5
    with pytest.raises(SplatTrainError, match="no surface to mesh"):
        make_mesh(haze, ring_of_cameras())


@pytest.fixture(scope="module")
def sponge():
    """Noise gives every case of marching cubes, with tunnels and sheets of one voxel."""
    field = np.pad(np.random.default_rng(0).normal(0.6, 1, (14, 14, 14)).astype(np.float32), 1, constant_values=1)
    contour._join_diagonals(field)
    return contour._triangles(field)


def test_simplifying_keeps_any_surface_closed_and_its_tunnels_open(sponge):
    before = as_trimesh(sponge)
    for max_faces in (len(sponge.faces) // 2, 100):
        after = as_trimesh(simplified(sponge, max_faces))
        assert after.is_volume and after.euler_number == before.euler_number
        assert len(after.faces) <= len(sponge.faces) // 2


def test_simplifying_keeps_corners_and_borders():
    fine = without_floor(BOX).subdivide().subdivide().subdivide()
    coarse = as_trimesh(simplified(Mesh(fine.vertices, fine.faces), 30))
    assert len(coarse.faces) <= 30
    np.testing.assert_allclose(coarse.extents, SIDES, atol=0.002)
    assert coarse.area == pytest.approx(fine.area, rel=0.002)


def test_a_spiral_ramp_does_not_cover_itself_in_the_texture():
    angles = np.linspace(0, 6 * np.pi, 61)
    rim = np.stack([np.cos(angles), 0 * angles, np.sin(angles)], 1)
    vertices = (rim[:, None] * [[1], [2]] + angles[:, None, None] * (0, 0.02, 0)).reshape(-1, 3)
    faces = (np.arange(0, 120, 2)[:, None, None] + [[0, 1, 3], [0, 3, 2]]).reshape(-1, 3)
    atlas = unwrapped(Mesh(vertices, faces), 256, np.eye(3))
    columns, rows = atlas.corners.mean(1).astype(int).T
    np.testing.assert_array_equal(atlas.owners[rows, columns], np.arange(len(faces)))

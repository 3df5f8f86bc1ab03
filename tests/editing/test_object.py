"""Cutting out an object, on scenes whose true object is known."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from splattrain import Gaussians, load_splat
from splattrain.editing.cutout.piece import piece_by_shape
from splattrain.editing.cutout.stage import NoObjectError, Sight, stage_of
from splattrain.editing.cutout.surface import surface_seen
from splattrain.geometry.camera import NamedCamera, pixel_rays
from splattrain.geometry.motion import moved, moved_camera
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import UNKNOWN_WORLD
from splattrain.rendering.renderer import Renderer
from splattrain.rendering.surface_depth import SurfaceDepth
from splattrain.scene.synthetic import write_colmap_scene
from splattrain.storage.open import open_splat
from tests.support.house import TILT
from tests.support.in_process import fail, succeed
from tests.support.storage import write_splat
from tests.support.things import GREEN, ball, box, camera_at, dots, floor, photographed, sheet, shows_ball

BLACK = (0, 0, 0)
CENTRE = np.array([0, 0, 0.4])
RADIUS = 0.4


def found_in(splat):
    """The object's bounds, and the doubts."""
    to_stage = stage_of(splat)
    staged = moved(splat, to_stage)
    surface = surface_seen(SurfaceDepth(staged.gaussians), list(map(Sight, staged.plain_cameras)), lambda *_: None)
    piece = piece_by_shape(surface, np.array([camera.position for camera in staged.plain_cameras]))
    points = to_stage.inverse().apply(piece.points)
    return np.array([points.min(0), points.max(0)]), piece.doubts


def table_whose_legs_end_in_its_shadow():
    legs = [sheet((x, y, 0), (x, y, 0.6)) for x in (-0.3, 0.3) for y in (-0.3, 0.3)]
    top = sheet((-0.5, -0.5, 0.8), (0.5, 0.5, 0.8))
    return photographed(floor(), top, *legs, height=0.5), [(-0.5, -0.5, 0), (0.5, 0.5, 0.8)]


def box_on_a_plinth():
    plinth = box((-0.45, -0.45, 0), (0.45, 0.45, 0.6), GREEN)
    bounds = [(-0.2, -0.2, 0.6), (0.2, 0.2, 1.2)]
    return photographed(floor(), plinth, box(*bounds), height=0.9), bounds


def crown_over_a_tall_table():
    table = box((-0.4, -0.4, 0), (0.4, 0.4, 1.8), GREEN)
    trunk = box((-0.1, -0.1, 1.8), (0.1, 0.1, 2.2))
    crown = box((-0.33, -0.33, 2.2), (0.33, 0.33, 2.5))
    return photographed(floor(), table, trunk, crown, height=2.2), [(-0.33, -0.33, 1.8), (0.33, 0.33, 2.5)]


def chair_without_arms():
    legs = [sheet((x, y, 0), (x, y, 0.5)) for x in (-0.3, 0.3) for y in (-0.3, 0.3)]
    seat = sheet((-0.3, -0.3, 0.5), (0.3, 0.3, 0.5))
    back = sheet((-0.3, 0.3, 0.5), (0.3, 0.3, 1.2))
    return photographed(floor(), seat, back, *legs, height=0.6), [(-0.3, -0.3, 0), (0.3, 0.3, 1.2)]


def stem_in_a_pot():
    pot = box((-0.3, -0.3, 0), (0.3, 0.3, 0.5))
    stem = box((-0.08, -0.08, 0.5), (0.08, 0.08, 1))
    return photographed(floor(), pot, stem, height=0.5), [(-0.3, -0.3, 0), (0.3, 0.3, 1)]


def box_against_a_wall():
    wall = sheet((-2.5, 0.3, 0), (2.5, 0.3, 2.5), GREEN, spacing=0.1)
    bounds = [(-0.3, -0.3, 0), (0.3, 0.3, 0.7)]
    return photographed(floor(), wall, box(*bounds), height=0.35, arc=2.4), bounds


def pair_of_shoes():
    shoes = [box((x, -0.4, 0), (x + 0.25, 0.4, 0.25)) for x in (-0.35, 0.1)]
    return photographed(floor(), *shoes, height=0.1), [(-0.35, -0.4, 0), (0.35, 0.4, 0.25)]


def thin_book():
    bounds = [(-0.5, -0.35, 0), (0.5, 0.35, 0.04)]
    return photographed(floor(), box(*bounds), height=0), bounds


def object_with_no_surroundings():
    base = sheet((-0.6, -0.6, 0), (0.6, 0.6, 0))
    return photographed(base, box((-0.25, -0.25, 0), (0.25, 0.25, 0.7)), height=0.35), [
        (-0.6, -0.6, 0),
        (0.6, 0.6, 0.7),
    ]


@pytest.mark.parametrize(
    "scene",
    [
        table_whose_legs_end_in_its_shadow,
        box_on_a_plinth,
        crown_over_a_tall_table,
        chair_without_arms,
        stem_in_a_pot,
        box_against_a_wall,
        pair_of_shoes,
        thin_book,
        object_with_no_surroundings,
    ],
)
def test_the_whole_object_is_found_and_nothing_else(scene):
    splat, true_bounds = scene()
    bounds, doubts = found_in(splat)
    np.testing.assert_allclose(bounds, true_bounds, atol=0.05)
    assert doubts == []


def test_an_object_that_is_joined_to_a_railing_gets_a_doubt():
    railing = box((0.3, -0.08, 0.3), (2.4, 0.08, 0.5), GREEN)
    _, doubts = found_in(photographed(floor(), ball(CENTRE, RADIUS), railing, height=0.4))
    assert len(doubts) == 1 and "joined to something" in doubts[0]


def test_an_empty_floor_has_no_object():
    far_thing = box((1, 1, 0), (1.3, 1.3, 0.3))
    with pytest.raises(NoObjectError, match="nothing stands out"):
        found_in(photographed(floor(), far_thing, height=0.1))


@pytest.fixture(scope="module")
def cut_ball(tmp_path_factory):
    """From among clutter and haze, in a frame that is tilted and does not say so."""
    folder = tmp_path_factory.mktemp("ball")
    haze = dots(np.random.default_rng(0).uniform((-0.7, -0.7, 0), (0.7, 0.7, 1.2), (40, 3)), 0.1, GREEN, -4)
    clutter = [box((0.55, -0.2, 0), (0.85, 0.1, 0.3), GREEN), ball(np.array([-0.5, 0.7, 0.2]), 0.2, GREEN)]
    splat = photographed(floor(), ball(CENTRE, RADIUS), haze, *clutter, height=0.4)
    write_splat(moved(splat, TILT).with_world(UNKNOWN_WORLD), folder / "a.ply")
    log = succeed("edit", "a.ply", "ball.ply", "--crop", "object", cwd=folder)
    assert "stands on the origin" in log and "Warning" not in log
    return folder / "ball.ply"


def test_the_cut_out_has_the_true_outline_and_no_haze(cut_ball):
    gaussians = load_splat(cut_ball)
    renderer = Renderer(gaussians, "cpu", print)
    true_ball = Renderer(Gaussians(ball(CENTRE, RADIUS)), "cpu", print)
    for bearing, elevation in [(0.1, 0.05), (1.5, 0.4), (3, 1.2), (4.5, 0.2)]:
        camera = camera_at(bearing, elevation, 0.4)
        _, alpha = renderer.layers(moved_camera(camera, TILT.then(gaussians.world.from_scene)), BLACK)
        truth = true_ball.layers(camera, BLACK).alpha > 127
        assert np.sum(truth & (alpha > 127)) / np.sum(truth | (alpha > 127)) > 0.95
        assert alpha[~shows_ball(camera, CENTRE, 1.15 * RADIUS)].max() < 10
        assert alpha[shows_ball(camera, CENTRE, 0.8 * RADIUS)].min() > 240


def test_the_cut_out_stands_upright_on_the_origin(cut_ball):
    motion = TILT.then(load_splat(cut_ball).world.from_scene)
    np.testing.assert_allclose(motion.apply(CENTRE) / TILT.scale, [0, -RADIUS, 0], atol=0.015)
    np.testing.assert_allclose(motion.rotation.apply([0, 0, 1]), [0, -1, 0], atol=0.003)


def silhouettes(cut_ball, folder, *flags):
    succeed("render", cut_ball, "--orbit", "--alpha", "-o", folder, *flags)
    return np.array([Image.open(path) for path in sorted(folder.glob("*.alpha.png"))]) > 127


def test_the_orbit_frames_the_cut_out_and_draws_back_on_request(cut_ball, tmp_path):
    near = silhouettes(cut_ball, tmp_path / "near")
    assert not near[:, [0, -1]].any() and not near[:, :, [0, -1]].any()
    assert near.any(1).mean(1).min() > 0.75
    far = silhouettes(cut_ball, tmp_path / "far", "--distance", 2)
    assert np.sqrt(far.sum() / near.sum()) == pytest.approx(0.5, abs=0.04)


CARD = np.array([(-0.5, -0.3, 0.001), (0.5, 0.3, 0.001)])


def shows_card(camera):
    rays = pixel_rays(camera)
    hits = camera.position - camera.position[2] * rays / rays[..., 2:]
    return (np.abs(hits[..., :2]) < CARD[1, :2]).all(-1)


@pytest.fixture
def card(tmp_path):
    """It is too flat to be told by its shape. Half of the photos have a mask."""
    centres = CARD - np.sign(CARD) * (0.02, 0.02, 0)  # its Gaussians spread that far
    splat = photographed(sheet((-2, -2, 0), (2, 2, 0), GREEN, 0.04), sheet(*centres), height=0)
    write_splat(splat, tmp_path / "a.ply")
    renderer = Renderer(splat.gaussians, "cpu", print)
    photos = [renderer.draw(camera, BLACK) for camera in splat.plain_cameras]
    points = splat.gaussians.means[::50]
    write_colmap_scene(tmp_path / "scene", splat.plain_cameras, photos, points, np.zeros_like(points, np.uint8))
    (tmp_path / "outlines").mkdir()
    for name, camera in splat.cameras[::2]:
        Image.fromarray(shows_card(camera)).save(tmp_path / "outlines" / name)
    return tmp_path


def test_masks_cut_out_what_shape_cannot(card):
    command = ("edit", "a.ply", "b.ply", "--crop", "object", "--scene", "scene")
    fail(*command, cwd=card, says=["a.ply", "nothing stands out", "--masks"])
    assert "by 5 masks" in succeed(*command, "--masks", "outlines", cwd=card)
    cut = open_splat(card / "b.ply", print).splat
    truth = shows_card(open_splat(card / "a.ply", print).splat.plain_cameras[1])
    is_drawn = Renderer(cut.gaussians, "cpu", print).layers(cut.plain_cameras[1], BLACK).alpha > 127
    assert np.sum(truth & is_drawn) / np.sum(truth | is_drawn) > 0.9


def test_masks_that_are_of_no_use_are_refused(card):
    command = ("edit", "a.ply", "b.ply", "--crop", "object")
    (card / "empty").mkdir()
    fail(*command, "--masks", "outlines", cwd=card, says=["outlines", "--scene"])
    fail(*command, "--scene", "scene", "--masks", "missing", cwd=card, says=["missing", "do not exist"])
    fail(*command, "--scene", "scene", "--masks", "empty", cwd=card, says=["No mask in empty"])
    fail(*command, "--scene", "scene", "--masks", "outlines", "--invert-masks", cwd=card, says=["Leave out --invert"])
    fail("edit", "a.ply", "b.ply", "--level", "--masks", "outlines", cwd=card, says=["--crop object"])
    assert not (card / "b.ply").exists()


def test_photos_that_tell_of_no_object_are_refused(tmp_path):
    splat = photographed(floor(), ball(CENTRE, RADIUS), height=0.4)
    first = splat.plain_cameras[0]
    along_a_line = [
        NamedCamera(f"{x}", replace(first, position=np.add(first.position, (x / 5, 0, 0)))) for x in range(5)
    ]
    for cameras, cause in [([], "--scene"), (splat.cameras[:2], "fewer than 3"), (along_a_line, "not aimed at one")]:
        write_splat(Splat(splat.gaussians, cameras), tmp_path / "a.ply")
        fail("edit", "a.ply", "b.ply", "--crop", "object", cwd=tmp_path, says=["a.ply", cause])

"""A visitor of a page, who may do anything with mouse and keys, stays where the splat is good."""

from dataclasses import replace

import numpy as np
import pytest

from splattrain.export.packing import describe_limits
from splattrain.export.page import read_static
from splattrain.geometry.camera import Camera, project
from splattrain.geometry.gaussians import Gaussians, column_count
from splattrain.rendering.navigation.kinds import camera_limits
from splattrain.rendering.orbit import orbit
from tests.support import captures, street
from tests.support.browser import camera_of, drag, page_of, shown, wait_until
from tests.support.house import walked_round_house

pytestmark = pytest.mark.slow
WIDTH, HEIGHT = 160, 120

# Long runs of each move, so that every limit is met. It runs the page's own scripts, but draws nothing.
WANDER = """description => {
  const limits = new Limits(description);
  let seed = 1;
  const random = () => (seed = (seed * 16807) % 2147483647) / 2147483647 - 0.5;
  const moves = [
    (pose, x, y) => limits.turned(pose, x, y / 2),
    (pose, x, y) => limits.slid(pose, x / 2, y / 2),
    (pose, x) => limits.zoomed(pose, Math.exp(x)),
    (pose, x, y, z) => limits.stepped(pose, [x / 4, y / 4, z / 4]),
  ];
  let pose = limits.poseNear(limits.opening);
  const visited = [];
  for (let run = 0; run < 240; run++) {
    const amounts = [random(), random(), random()];
    for (let step = 0; step < 6; step++) {
      pose = limits.limited(moves[run % 4](pose, ...amounts));
      const { position, target } = limits.viewpointAt(pose);
      visited.push([position, target]);
    }
  }
  return { visited, opening: new Rig(limits, null).camera(160, 120) };
}"""


@pytest.fixture
def scripts(browser):
    page = browser.new_page()
    page.add_script_tag(content=read_static("splattrain.export", "vectors.js", "camera.js", "limits.js", "rig.js"))
    return page


@pytest.mark.parametrize("name", captures.NAMES)
def test_no_gesture_leads_into_a_wall_under_the_ground_or_before_nothing(scripts, name):
    made = captures.capture(name)
    wandering = scripts.evaluate(WANDER, describe_limits(camera_limits(made.splat)))
    positions, targets = np.swapaxes(wandering["visited"], 0, 1)
    assert made.is_free(positions).all()
    forwards = (targets - positions) / np.linalg.norm(targets - positions, axis=1, keepdims=True)
    near_the_middle = [forwards + 0.2 * sign * axis for axis in np.eye(3) for sign in (-1, 1)]
    assert np.any([made.sees_a_solid(positions, rays) for rays in near_the_middle], 0).all()
    photos = np.array([camera.position for camera in made.cameras])
    assert np.ptp(positions, axis=0).max() > 0.5 * np.ptp(photos, axis=0).max() or name == "two panoramas"

    first = orbit(made.splat, 1)[0]
    opening = Camera(**wandering["opening"])
    np.testing.assert_allclose([*opening.position, opening.fx], [*first.position, first.fx], rtol=2e-3, atol=1e-6)
    np.testing.assert_allclose(opening.rotation, first.rotation, atol=1e-6)


def assert_shows_bricks_and_lawn_where_they_are(page, camera):
    """By medians, since the splat's lawn and roof are coarse, and overlap the walls."""
    true_redness, redness = (each @ (1, -1, 0) for each in (street.to_bytes(street.photograph(camera)), shown(page)))
    is_brick = true_redness > 30
    is_lawn = (true_redness < -20) & (np.isfinite(street.depth_map(camera)))
    assert is_brick.mean() > 0.03 and np.median(redness[is_brick]) > 20
    assert np.median(redness[is_lawn]) < -20


def test_dragging_shows_every_side_of_a_house_from_where_its_photos_were_taken(each_browser, tmp_path):
    splat = walked_round_house()
    in_true_colours = Gaussians(splat.gaussians.table[:, : column_count(0)].copy())
    page = page_of(each_browser, tmp_path, replace(splat, gaussians=in_true_colours), WIDTH, HEIGHT)
    bearings = []
    for _ in range(8):
        camera = camera_of(page)
        x, y, z = camera.position
        bearings.append(np.arctan2(x, z))
        assert 5.3 < np.hypot(x, z) < 8 and -1.7 < y < -1
        assert project(camera, np.array([[0, 0, 0], [0.75, -2.9, 0]])).in_view.all()
        assert_shows_bricks_and_lawn_where_they_are(page, camera)
        drag(page, (60, 70), (60 + HEIGHT / 4, 70))
    np.testing.assert_allclose(np.degrees(np.diff(np.unwrap(bearings))), 45, atol=3)

    drag(page, (80, 110), (80, 5))
    for _ in range(5):
        page.mouse.wheel(0, 1000)
    wait_until(page, "splatView.rig.viewpoint.position[1] > -1.3")
    camera = camera_of(page)
    assert camera.position[1] < -1 and np.linalg.norm(camera.position) < 12
    assert np.ptp(project(camera, np.array([[0, 0, 0], [0.75, -2.9, 0]])).v) > HEIGHT / 4
    assert page.complaints == []

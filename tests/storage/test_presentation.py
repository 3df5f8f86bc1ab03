"""A presentation goes with its splat, through every move and format."""

from dataclasses import replace

import numpy as np
import pytest

from splattrain.geometry.presentation import Presentation, Viewpoint
from splattrain.storage.open import open_splat
from tests.support.house import house
from tests.support.in_process import fail, succeed
from tests.support.scenes import picture
from tests.support.storage import write_splat


@pytest.fixture
def folder(tmp_path):
    """Its splat is in map coordinates, and its viewpoint is at the first camera and looks at the second."""
    first, second = (tuple(camera.position.tolist()) for camera in house().plain_cameras[:2])
    viewpoint = Viewpoint(name="Gate", position=first, target=second, across=0.5, upward=0.4)
    presentation = Presentation(title="Mill", background=(0, 1, 0), opening=viewpoint, viewpoints=(viewpoint,))
    gaussians = replace(house().gaussians.select(np.arange(200)), offset=np.array([5e5, 0, 4e6]))
    write_splat(replace(house(), gaussians=gaussians, presentation=presentation), tmp_path / "a.ply")
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "edit a.ply b.ply --level --scale 3 --rotate 10,50,0 --move 4,0,1",
        "export a.ply b.spz",
        "export a.ply b.ply --y-up",
        "export a.ply b.splat --keep-location",
    ],
)
def test_viewpoints_stay_with_the_cameras(folder, command):
    succeed(*command.split(), cwd=folder)
    splat = open_splat(folder / command.split()[2], pytest.fail).splat
    assert (splat.presentation.title, splat.presentation.viewpoints[0].name) == ("Mill", "Gate")
    for each in (splat.presentation.opening, *splat.presentation.viewpoints):
        np.testing.assert_allclose(
            [each.position, each.target], [c.position for c in splat.plain_cameras[:2]], atol=1e-6
        )


def test_flags_change_only_what_they_name(folder):
    succeed("export", "a.ply", "b.ply", "-w", "--free-camera", cwd=folder)
    changed = open_splat(folder / "b.ply", pytest.fail).splat.presentation
    assert (changed.title, changed.background, changed.free_camera) == ("Mill", (1, 1, 1), True)
    fail("export", "a.ply", "b.html", "--title", "long" * 51, cwd=folder, says=["too long", "200"])


def test_a_render_has_the_background_unless_it_is_given_another(folder):
    succeed("render", "a.ply", "-o", "own.png", cwd=folder)
    succeed("render", "a.ply", "-o", "given.png", "--background", "black", cwd=folder)
    assert [picture(folder / name)[0, 0].tolist() for name in ("own.png", "given.png")] == [[0, 255, 0], [0, 0, 0]]

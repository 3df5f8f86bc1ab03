"""Measuring a splat, and putting it in metres, from the command line."""

import numpy as np
import pytest

from splattrain import load_splat
from splattrain.editing.measuring import in_metres, read_length
from splattrain.geometry.motion import moved
from splattrain.geometry.world import Georeference, Similarity, World
from tests.support.in_process import fail, succeed
from tests.support.storage import write_splat
from tests.support.things import photographed, sheet

ROD = photographed(sheet((1, 0, 0), (1, 0, 2)), height=1)
ENDS = "1,0,0,1,0,2"


@pytest.fixture
def rod(tmp_path):
    write_splat(ROD, tmp_path / "a.ply")
    return tmp_path


@pytest.mark.parametrize("text", ["0.3048", " .3048m", "30.48 CM", "304.8mm", "12 in", "1ft", "0.0003048 km"])
def test_a_length_may_have_any_unit(text):
    assert read_length(text) == pytest.approx(0.3048)


def test_a_known_length_puts_the_splat_in_metres(rod):
    assert "Distance: 2 of its units" in succeed("inspect", "a.ply", "--between", ENDS, cwd=rod)
    succeed("edit", "a.ply", "b.ply", "--level", "--between", ENDS, "--length", "42cm", cwd=rod)
    np.testing.assert_allclose(np.ptp(load_splat(rod / "b.ply").means, axis=0), [0, 0.42, 0], atol=1e-6)
    assert "Units: metres" in succeed("inspect", "b.ply", cwd=rod)

    log = succeed("edit", "b.ply", "c.ply", "--between", "0,0,0,0,-.42,0", "--length", 0.84, "--scale", 1000, cwd=rod)
    assert "200.0% of the size" in log
    assert "Distance: 0.84 m" in succeed("inspect", "c.ply", "--between", "0,0,0,0,-840,0", cwd=rod)


def test_a_splat_on_the_earth_stays_in_its_place():
    far = moved(ROD, Similarity(translation=(5e5, 4e6, 0)))
    earth = Georeference(48, 11, 500, Similarity(translation=(-5e5, -4e6, 7)))
    scaled = in_metres(far.with_world(World(earth=earth)), 1.1)
    assert scaled.world.unit_in_metres == pytest.approx(1)
    ends = scaled.gaussians.means[[0, -1]] + scaled.gaussians.offset
    np.testing.assert_allclose(scaled.world.earth.to_metres.apply(ends), [(1.1, 0, 7), (1.1, 0, 9.2)], atol=1e-5)


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--between", ENDS], "--length"),
        (["--length", "1m"], "--between"),
        (["--between", "1,2,3", "--length", "1m"], "six numbers"),
        (["--between", "0,0,0,0,0,nan", "--length", "1m"], "six numbers"),
        (["--between", "1,2,3,1,2,3", "--length", "1m"], "are the same"),
        (["--between", ENDS, "--length", "99999km"], "scales the splat by"),
        (["--between", ENDS, "--length", "1m", "--gps", "scene"], "each set the scale"),
        *[(["--between", ENDS, "--length", text], "42 cm") for text in ["0", "-1", "1,200 mm", "3 cubits", "nan", ""]],
    ],
)
def test_what_sets_no_scale_is_refused(rod, flags, cause):
    fail("edit", "a.ply", "b.ply", *flags, cwd=rod, says=[cause])

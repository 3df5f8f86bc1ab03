"""The page to send, opened from disk in Chromium."""

from dataclasses import replace

import numpy as np
import pytest

from splattrain import Gaussians, save_page, save_splat
from splattrain.geometry.camera import project
from splattrain.geometry.gaussians import column_count
from splattrain.geometry.motion import moved_camera
from tests.support.browser import camera_of, drag, look_through, needs_chromium, open_page, shown
from tests.support.house import TILT, house, is_sky, pictures, psnr, tilted_house
from tests.support.runs import succeed

pytestmark = [pytest.mark.slow, needs_chromium]
WIDTH, HEIGHT = 320, 240


def page_of(browser, folder, splat, width=WIDTH, height=HEIGHT, **options):
    save_page(splat.gaussians, folder / "a.html", cameras=splat.plain_cameras)
    return open_page(browser, (folder / "a.html").as_uri(), width, height, **options)


def roll_of(page):
    return np.degrees(abs(moved_camera(camera_of(page), TILT.inverse()).rotation[0, 1]))


@pytest.mark.parametrize(("degree", "antialiased"), [(3, False), (2, True), (1, False), (0, False)])
def test_it_draws_what_our_renderer_does(browser, tmp_path, degree, antialiased):
    splat = tilted_house(WIDTH)
    gaussians = Gaussians(splat.gaussians.table[:, : column_count(degree)].copy(), antialiased=antialiased)
    gaussians.log_scales[~is_sky(house().gaussians)] -= 2 * antialiased
    page = page_of(browser, tmp_path, replace(splat, gaussians=gaussians))
    other_mode = replace(gaussians, antialiased=not antialiased)
    fewer_harmonics = Gaussians(gaussians.table[:, : column_count(max(0, degree - 1))].copy(), antialiased=antialiased)
    for camera in (splat.plain_cameras[0], replace(splat.plain_cameras[8], cx=140, fy=350)):
        look_through(page, camera)
        score = psnr(shown(page), pictures(gaussians, [camera]))
        assert score > 38
        assert not degree or psnr(shown(page), pictures(fewer_harmonics, [camera])) < score - 3
        assert not antialiased or psnr(shown(page), pictures(other_mode, [camera])) < score - 3
    assert page.complaints == []


def test_it_opens_level_on_the_subject_and_the_mouse_and_keys_move_it(browser, tmp_path):
    page = page_of(browser, tmp_path, tilted_house(), 640, 480)
    opening = camera_of(page)
    corners = TILT.apply(np.array([[-1.5, 0, -1], [1.5, -2, 1]]))
    assert roll_of(page) < 0.5 and project(opening, corners).in_view.all()

    drag(page, (300, 200), (380, 260))
    turned = camera_of(page)
    assert roll_of(page) < 0.5 and turned.rotation[2] @ opening.rotation[2] < 0.9
    assert moved_camera(turned, TILT.inverse()).position[1] < -2
    drag(page, (300, 200), (380, 200), button="right")
    slid = camera_of(page)
    assert (slid.position - turned.position) @ turned.rotation[0] < -1
    page.keyboard.press("w")
    assert (camera_of(page).position - slid.position) @ slid.rotation[2] > 0.1
    page.get_by_role("button", name="Reset view").click()
    np.testing.assert_array_equal(camera_of(page).position, opening.position)
    assert page.complaints == []


def test_a_phone_pinches_to_zoom(browser, tmp_path):
    page = page_of(browser, tmp_path, tilted_house(), 360, 640, has_touch=True, is_mobile=True)
    before = camera_of(page)
    touch = page.context.new_cdp_session(page)
    for kind, gap in (("touchStart", 40), ("touchMove", 80), ("touchMove", 120)):
        fingers = [{"x": 180 + side * gap, "y": 320, "id": side + 1} for side in (-1, 1)]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    page.wait_for_timeout(200)
    assert (camera_of(page).position - before.position) @ before.rotation[2] > 5
    assert page.get_by_text("two fingers").is_visible() and before.width == 360


def test_its_name_stays_text_and_it_is_small(browser, tmp_path):
    name = "<img src=x onerror=alert(1)> $script &amp; é"
    save_splat(house().gaussians, tmp_path / "secret.ply", cameras=house().plain_cameras)
    succeed("export", tmp_path / "secret.ply", target := tmp_path / f"{name}.html")
    page = open_page(browser, target.as_uri(), WIDTH, HEIGHT)
    assert shown(page).std() > 20
    assert page.title() == page.locator("h1").text_content() == name and page.complaints == []
    assert "secret" not in target.read_text() and sorted(tmp_path.glob("*.html*")) == [target]

    save_splat(house().gaussians, tmp_path / "a.spz")
    save_page(Gaussians(house().gaussians.table[:1]), tmp_path / "script.html")
    assert target.stat().st_size < 1.5 * (tmp_path / "a.spz").stat().st_size + (tmp_path / "script.html").stat().st_size

"""The page to send, opened from disk."""

from dataclasses import replace

import numpy as np
import pytest

from splattrain import Gaussians, save_page, save_splat
from splattrain.geometry.camera import project
from splattrain.geometry.gaussians import column_count
from splattrain.geometry.motion import moved_camera
from splattrain.geometry.presentation import Presentation, Viewpoint
from splattrain.geometry.splat import selected
from tests.support import in_process
from tests.support.browser import (
    box_of,
    camera_of,
    click,
    drag,
    look_through,
    open_page,
    page_of,
    shown,
    text_of,
    wait_until,
)
from tests.support.house import TILT, house, is_sky, pictures, psnr, tilted_house, walked_round_house
from tests.support.storage import write_splat

pytestmark = pytest.mark.slow
WIDTH, HEIGHT = 320, 240


def roll_of(page):
    return np.degrees(abs(moved_camera(camera_of(page), TILT.inverse()).rotation[0, 1]))


@pytest.mark.parametrize(("degree", "antialiased"), [(3, False), (2, True), (1, False), (0, False)])
def test_it_draws_what_our_renderer_does(each_browser, tmp_path, degree, antialiased):
    splat = tilted_house(WIDTH)
    gaussians = Gaussians(splat.gaussians.table[:, : column_count(degree)].copy(), antialiased=antialiased)
    gaussians.log_scales[~is_sky(house().gaussians)] -= 2 * antialiased
    page = page_of(each_browser, tmp_path, replace(splat, gaussians=gaussians), WIDTH, HEIGHT)
    other_mode = replace(gaussians, antialiased=not antialiased)
    fewer_harmonics = Gaussians(gaussians.table[:, : column_count(max(0, degree - 1))].copy(), antialiased=antialiased)
    for camera in (splat.plain_cameras[0], replace(splat.plain_cameras[8], cx=140, fy=350)):
        look_through(page, camera)
        picture = shown(page)
        score = psnr(picture, pictures(gaussians, [camera]))
        assert score > 38
        assert not degree or psnr(picture, pictures(fewer_harmonics, [camera])) < score - 3
        assert not antialiased or psnr(picture, pictures(other_mode, [camera])) < score - 3
    assert page.complaints == []


def test_it_opens_level_on_the_subject_and_the_mouse_and_keys_move_it(each_browser, tmp_path):
    page = page_of(each_browser, tmp_path, tilted_house(), WIDTH, HEIGHT + 10)
    opening = camera_of(page)
    corners = TILT.apply(np.array([[-1.5, 0, -1], [1.5, -2, 1]]))
    assert roll_of(page) < 0.5 and project(opening, corners).in_view.all()
    assert "Drag to turn" in text_of(page, "#hint")

    drag(page, (150, 100), (100, 130))
    turned = camera_of(page)
    assert roll_of(page) < 0.5 and turned.rotation[2] @ opening.rotation[2] < 0.9
    assert moved_camera(turned, TILT.inverse()).position[1] < -2
    assert text_of(page, "#hint") is None
    drag(page, (150, 100), (190, 100), button="right")
    slid = camera_of(page)
    assert project(slid, corners).u.mean() - project(turned, corners).u.mean() == pytest.approx(40, abs=8)
    page.keyboard.press("+")
    assert (camera_of(page).position - slid.position) @ slid.rotation[2] > 0.5
    click(page, "#reset")
    np.testing.assert_array_equal(camera_of(page).position, opening.position)
    assert page.complaints == []


@pytest.mark.parametrize(("width", "height"), [(300, 150), (195, 420)], ids=["a small frame", "a portrait phone"])
def test_the_subject_fills_a_picture_of_any_shape(browser, tmp_path, width, height):
    page = page_of(browser, tmp_path, walked_round_house(), width, height)
    seen = project(camera_of(page), np.array([[x, 0, z] for x in (-1.5, 1.5) for z in (-1, 1)] + [[0.75, -2.9, 0]]))
    assert seen.v.min() > 0 and seen.v.max() < height and np.ptp(seen.v) > height / 3
    boxes = [box_of(page, name) for name in ("#title", "#reset", "#hint", "#explore", "#viewpoints")]
    assert sum(box["width"] * box["height"] for box in boxes) < 0.05 * width * height


@pytest.mark.parametrize("kept", [0.08, 0.99], ids=["in its script", "in its splat"])
def test_a_download_that_was_cut_short_says_so(each_browser, tmp_path, kept):
    save_page(house().gaussians, path := tmp_path / "a.html")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    page = open_page(each_browser, path.as_uri(), WIDTH, HEIGHT)
    wait_until(page, "document.querySelector('#notice').textContent.includes('damaged')")
    assert "JavaScript" not in page.evaluate("document.body.innerText")


def test_without_scripts_it_asks_for_a_browser(browser, tmp_path):
    page = page_of(browser, tmp_path, house(), WIDTH, HEIGHT, java_script_enabled=False)
    assert page.locator("noscript p").is_visible() and page.locator("#notice").is_hidden()


def test_it_is_presented_as_its_owner_set_it_and_a_tour_goes_round_the_house(each_browser, tmp_path):
    places = {"<b>Front</b>": (0, -1.3, -6.5), "Back": (0.5, -1.3, 6.5), "Roof": (3, -9, 0)}
    frame = {"target": (0, -1.4, 0), "across": 0.4, "upward": 0.3}
    viewpoints = tuple(Viewpoint(name=name, position=place, **frame) for name, place in places.items())
    whole = walked_round_house()
    splat = replace(
        selected(whole, ~is_sky(whole.gaussians)),
        presentation=Presentation(opening=viewpoints[2], viewpoints=viewpoints),
    )
    write_splat(splat, tmp_path / "a.ply")
    in_process.succeed(
        "export", "a.ply", "a.html", "--title", "Müller & <Sons>", "--background", "#336699", cwd=tmp_path
    )
    page = open_page(each_browser, (tmp_path / "a.html").as_uri(), 200, 140)
    assert (
        page.evaluate("document.title")
        == page.evaluate("document.querySelector('h1').textContent")
        == "Müller & <Sons>"
    )
    np.testing.assert_allclose(camera_of(page).position, places["Roof"])

    click(page, "#next-viewpoint")
    np.testing.assert_allclose(camera_of(page).position, places["<b>Front</b>"])
    assert text_of(page, "#viewpoint-name") == "<b>Front</b>"
    np.testing.assert_allclose(shown(page)[2, 2], (0x33, 0x66, 0x99), atol=1)

    page.evaluate(
        "() => { way = []; splatView.addEventListener('change', () => way.push(splatView.rig.viewpoint.position)) }"
    )
    click(page, "#tour")
    wait_until(page, "splatView.rig.viewpoint.name === 'Back'")
    assert np.linalg.norm(np.array(page.evaluate("way"))[:, [0, 2]], axis=1).min() > 5
    wait_until(page, "document.querySelector('#viewpoint-name').textContent === 'Roof'")
    drag(page, (100, 60), (110, 60))
    assert page.evaluate("document.querySelector('#tour').getAttribute('aria-pressed')") == "false"
    assert camera_of(page).position[1] > -3
    click(page, "#previous-viewpoint")
    assert text_of(page, "#viewpoint-name") == "Back" and page.complaints == []


def test_a_free_camera_goes_under_the_ground(browser, tmp_path):
    save_page(house().gaussians, tmp_path / "a.html", cameras=house().plain_cameras, free_camera=True)
    page = open_page(browser, (tmp_path / "a.html").as_uri(), 160, 120)
    camera_of(page)
    drag(page, (80, 110), (80, 70))
    assert camera_of(page).position[1] > 2


def test_a_phone_pinches_to_zoom(browser, tmp_path):
    page = page_of(browser, tmp_path, tilted_house(), 360, 640, has_touch=True, is_mobile=True)
    before = camera_of(page)
    assert page.get_by_text("pinch to zoom").is_visible() and before.width == 360
    touch = page.context.new_cdp_session(page)
    for kind, gap in (("touchStart", 40), ("touchMove", 80), ("touchMove", 120)):
        fingers = [{"x": 180 + side * gap, "y": 320, "id": side + 1} for side in (-1, 1)]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    page.wait_for_timeout(200)
    assert (camera_of(page).position - before.position) @ before.rotation[2] > 5


def test_its_name_stays_text_and_it_is_small(browser, tmp_path):
    name = "<img src=x onerror=alert(1)> $script &amp; é"
    save_splat(house().gaussians, tmp_path / "secret.ply", cameras=house().plain_cameras)
    in_process.succeed("export", tmp_path / "secret.ply", target := tmp_path / f"{name}.html")
    page = open_page(browser, target.as_uri(), WIDTH, HEIGHT)
    assert shown(page).std() > 20
    assert page.title() == page.locator("h1").text_content() == name and page.complaints == []
    assert "secret" not in target.read_text() and sorted(tmp_path.glob("*.html*")) == [target]

    save_splat(house().gaussians, tmp_path / "a.spz")
    save_page(Gaussians(house().gaussians.table[:1]), tmp_path / "script.html")
    assert target.stat().st_size < 1.5 * (tmp_path / "a.spz").stat().st_size + (tmp_path / "script.html").stat().st_size

"""The page in a frame of a long page."""

import re
from pathlib import Path

import numpy as np
import pytest

from splattrain import save_page
from tests.support.browser import camera_of, drag, open_page, wait_until
from tests.support.house import walked_round_house

pytestmark = pytest.mark.slow
MANUAL = Path(__file__).parents[2] / "docs/pages.md"
MIDDLE = (150, 120)  # of the frame, as the site opens


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """With the manual's own snippet."""
    folder = tmp_path_factory.mktemp("site")
    splat = walked_round_house()
    save_page(splat.gaussians, folder / "house.html", cameras=splat.plain_cameras)
    snippet = re.search(r"```html\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    head = '<!doctype html><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    (folder / "index.html").write_text(f'{head}<body style="margin:40px 0 0;height:4000px">{snippet}')
    return (folder / "index.html").as_uri()


def frame_of(page):
    wait_until(page, "frames.length")
    frame = page.frames[1]
    camera_of(frame)
    return frame


def scrolls(page, action):
    """Whether the site does. It is then put back."""
    action()
    for _ in range(20):
        page.wait_for_timeout(50)
        if page.evaluate("scrollY"):
            page.wait_for_timeout(400)
            page.evaluate("scrollTo(0, 0)")
            return True
    return False


def test_the_site_scrolls_until_the_visitor_chooses_the_frame(each_browser, site):
    page = open_page(each_browser, site, 320, 300)
    frame = frame_of(page)
    opening = camera_of(frame)
    page.mouse.move(*MIDDLE)
    assert scrolls(page, lambda: page.mouse.wheel(0, 30))
    np.testing.assert_array_equal(camera_of(frame).position, opening.position)

    drag(page, MIDDLE, (190, 120))
    turned = camera_of(frame)
    assert turned.rotation[2] @ opening.rotation[2] < 0.95
    assert not scrolls(page, lambda: page.mouse.wheel(0, -100) or page.mouse.wheel(0, 30))
    assert (camera_of(frame).position - turned.position) @ turned.rotation[2] > 0.2

    page.mouse.move(150, 10)
    wait_until(frame, "!splatView.isEngaged")
    page.mouse.move(*MIDDLE)
    assert scrolls(page, lambda: page.mouse.wheel(0, 30))
    assert page.complaints == []


def test_the_keyboard_enters_the_frame_and_leaves_it(each_browser, site):
    page = open_page(each_browser, site, 320, 300)
    frame = frame_of(page)
    opening = camera_of(frame)
    page.mouse.click(150, 10)
    for _ in range(2):  # Firefox stops at the frame itself first
        if not frame.evaluate("splatView.isEngaged"):
            page.keyboard.press("Tab")
            page.wait_for_timeout(200)
    page.keyboard.press("ArrowRight")
    assert not scrolls(page, lambda: page.keyboard.press("ArrowDown"))
    assert np.linalg.norm(camera_of(frame).position - opening.position) > 0.2
    page.keyboard.press("Escape")
    assert scrolls(page, lambda: page.keyboard.press("ArrowDown"))


def test_a_phone_swipes_past_the_frame_until_it_is_tapped(browser, site):
    page = open_page(browser, site, 320, 200, has_touch=True, is_mobile=True)
    frame = frame_of(page)
    touch = page.context.new_cdp_session(page)

    def swipe():
        for kind, y in (("touchStart", 130), ("touchMove", 110), ("touchMove", 90)):
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 60, "y": y}]})
        page.wait_for_timeout(200)
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    assert scrolls(page, swipe)
    page.touchscreen.tap(*MIDDLE)
    wait_until(frame, "splatView.isEngaged")
    assert not scrolls(page, swipe)
    frame.get_by_role("button", name="Done").tap()
    wait_until(frame, "!splatView.isEngaged")
    page.wait_for_timeout(200)
    assert scrolls(page, swipe)

"""Measuring with two clicks, in a page and in the viewer, against a box of known size."""

from contextlib import closing

import numpy as np
import pytest
from playwright.sync_api import expect

from splattrain import load_splat
from splattrain.geometry.camera import project
from splattrain.geometry.splat import selected
from splattrain.geometry.world import World
from splattrain.storage.splat_file import SplatFile
from splattrain.viewer.photos import Photos
from splattrain.viewer.viewer import Viewer
from tests.support.browser import camera_of, drag, open_page, page_of, text_of
from tests.support.things import GREEN, box, dots, photographed, sheet

pytestmark = pytest.mark.slow
SIZE = (320, 280)
PANEL_WIDTH = 310
LID = (np.array([-0.45, -0.2, 0.3]), np.array([0.45, 0.2, 0.3]))  # two points of the box's top
LID_DISTANCE = 0.985


def box_in_haze():
    ground = sheet((-2, -2, 0), (2, 2, 0), GREEN, spacing=0.2)
    haze = dots([(0, 0, 0.8)], 0.3, GREEN, logit_opacity=-1.5)
    return photographed(ground, box((-0.5, -0.3, 0), (0.5, 0.3, 0.3)), haze, height=0.2)


def click_on(page, *points):
    u, v, _, _ = project(camera_of(page), np.array(points))
    for pixel in zip(u, v, strict=True):
        page.mouse.click(*map(float, pixel))


def distance_shown(page, unit):
    number, shown_unit = text_of(page, "#distance").split()
    assert shown_unit == unit
    return float(number)


def test_a_visitor_measures_in_metres(browser, tmp_path):
    splat = box_in_haze().with_world(World(up=(0, 0, 1), metres_per_unit=0.5))
    page = page_of(browser, tmp_path, splat, *SIZE)
    page.get_by_role("button", name="Measure").click()
    click_on(page, LID[0])
    drag(page, (160, 140), (200, 150))  # which turns the view, and marks nothing
    assert text_of(page, "#distance") == "Choose the other end"
    click_on(page, LID[1])
    assert distance_shown(page, "cm") == pytest.approx(50 * LID_DISTANCE, rel=0.02)
    page.keyboard.press("Escape")
    assert text_of(page, "#distance") is None
    assert page.complaints == []


def test_a_page_without_a_scale_has_no_ruler(browser, tmp_path):
    page = page_of(browser, tmp_path, selected(box_in_haze(), np.arange(100)), 100, 80)
    camera_of(page)
    expect(page.get_by_role("button", name="Measure")).to_be_hidden()


def test_a_true_length_in_the_viewer_saves_the_splat_in_metres(browser, tmp_path):
    splat = box_in_haze()
    with closing(Viewer(tmp_path / "a.ply", Photos(lambda: None), (0, 0, 0), None, ("127.0.0.1", 0))) as viewer:
        viewer.show_for_editing(SplatFile(splat))
        page = open_page(browser, viewer.url, SIZE[0] + PANEL_WIDTH, SIZE[1])
        page.get_by_role("button", name="Measure").click()
        click_on(page, *LID)
        assert distance_shown(page, "units") == pytest.approx(LID_DISTANCE, rel=0.02)
        ends = np.array(text_of(page, "#ends").split()[1].split(","), float)
        np.testing.assert_allclose(ends, np.concatenate(LID), atol=0.02)

        for length, outcome in [("long", "Cannot read the length"), ("197 cm", "in metres")]:
            page.get_by_label("True length").fill(length)
            page.keyboard.press("Enter")
            expect(page.locator("#outcome")).to_contain_text(outcome)
        expect(page.locator("#distance")).to_have_text("1.97 m")
        page.get_by_role("button", name="Save as").click()
        expect(page.locator("#outcome")).to_contain_text("Saved a-edited.ply")
    saved = load_splat(tmp_path / "a-edited.ply")
    assert saved.world.unit_in_metres == pytest.approx(1)
    np.testing.assert_allclose(saved.means, 2 * splat.gaussians.means, rtol=0.02)

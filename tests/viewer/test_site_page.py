"""The page of a streamed site, from a plain web server."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from splattrain import Gaussians, load_splat
from splattrain.geometry.camera import look_at, project
from splattrain.geometry.presentation import Presentation
from splattrain.geometry.world import World
from tests.support.browser import camera_of, click, look_through, open_page, shown, text_of, wait_until
from tests.support.house import house, pictures, psnr
from tests.support.static_server import serving
from tests.support.streamed import level_of, write_site
from tests.support.street import UP

pytestmark = pytest.mark.slow
WIDTH, HEIGHT = 160, 120
TITLE = "</script><b>Müller</b> & $data"
COARSEST = 4
LIKE_OUR_RENDERER = 38  # dB


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    splat = replace(house(WIDTH), presentation=Presentation(title=TITLE)).with_world(World(metres_per_unit=1.0))
    return write_site(splat, tmp_path_factory.mktemp("site") / "a folder")


def settled(page):
    wait_until(page, "window.splatStream?.isSettled")
    return shown(page)


def leaves_of(page):
    return page.evaluate("splatStream.leaves.map(({ core, level, runs }) => ({ core, level, run: runs[level] }))")


def leaf_nearest(place, leaves):
    return min(leaves, key=lambda leaf: np.linalg.norm(place.clip(leaf["core"]["min"], leaf["core"]["max"]) - place))


def gaussians_of(leaves, site):
    """The last leaf is the sky."""
    index = json.loads(site.read_text())
    chunks = [load_splat(site.parent / name).table for name in (*index["filenames"], index["environment"])]
    runs = [leaf["run"] for leaf in leaves]
    return Gaussians(np.concatenate([chunks[run["file"]][run["offset"] :][: run["count"]] for run in runs]))


def test_it_shows_the_coarsest_level_at_once_and_then_the_whole_splat(each_browser, site):
    finer = tuple(f"/a%20folder/{level}_" for level in range(COARSEST))
    with serving(site.parent.parent, lambda path: path.startswith(finer)) as server:
        page = open_page(each_browser, f"{server.url}a%20folder/", WIDTH, HEIGHT)
        wait_until(page, "window.splatStream?.leaves.every(({ level }) => level !== undefined)")
        assert psnr(shown(page), pictures(level_of(site, COARSEST), [camera_of(page)])) > LIKE_OUR_RENDERER
        server.release.set()
        assert psnr(settled(page), pictures(house().gaussians, [camera_of(page)])) > LIKE_OUR_RENDERER
    assert page.evaluate("document.title") == TITLE and page.complaints == []
    assert len(server.requested) == len(set(server.requested))


def test_it_keeps_to_its_budget_and_spends_it_where_the_visitor_is(browser, site):
    budget = 2000
    places = np.array([(-5, 0, -5), (5, 0, 5)])
    levels = []
    camera = house(WIDTH).plain_cameras[0]
    with serving(site.parent) as server:
        page = open_page(browser, server.url, WIDTH, HEIGHT)
        page.goto(f"{server.url}?budget={budget}")
        for target in places[[0, 1, 0]]:
            position = target + np.array([0, -2, -1.5])
            look_through(page, replace(camera, position=position, rotation=look_at(position, target, UP)))
            picture = settled(page)
            *leaves, sky = leaves_of(page)
            gaussians = gaussians_of([*leaves, sky], site)
            assert 0.85 * budget < len(gaussians) <= budget
            assert psnr(picture, pictures(gaussians, [camera_of(page)])) > LIKE_OUR_RENDERER
            levels.append([leaf_nearest(place, leaves)["level"] for place in places])
    (first_from_first, second_from_first), (first_from_second, second_from_second), again = levels
    assert first_from_first < first_from_second and second_from_second < second_from_first
    assert again[0] == first_from_first
    assert page.complaints == []


def test_a_phone_has_a_smaller_budget_and_measures(browser, site):
    ends = np.array([(-1, -1, -1), (1, -1, -1)])
    with serving(site.parent) as server:
        page = open_page(browser, server.url, 300, 260, has_touch=True, is_mobile=True)
        wait_until(page, "window.splatStream?.isSettled")
        assert page.evaluate("budgetOfGaussians()") == 750_000
        position = np.array([0, -1.5, -6])
        camera = house(WIDTH).plain_cameras[0]
        look_through(page, replace(camera, position=position, rotation=look_at(position, ends.mean(0), UP)))
        wait_until(page, "splatStream.isSettled")
        click(page, "#measure")
        u, v, _, _ = project(camera_of(page), ends)
        for pixel in zip(u, v, strict=True):
            page.touchscreen.tap(*map(float, pixel))
        assert float(text_of(page, "#distance").removesuffix(" m")) == pytest.approx(2, abs=0.1)


def test_it_says_what_to_do_about_a_missing_or_damaged_chunk(browser, site, tmp_path):
    folder = shutil.copytree(site.parent, tmp_path / "site")
    with serving(folder) as server:
        (picture := next(folder.glob("0_*/scales.webp"))).write_text("<html>")
        page = open_page(browser, server.url, WIDTH, HEIGHT)
        assert settled(page).std() > 20
        assert f"{picture.parent.name}/scales.webp is damaged" in text_of(page, "#streaming")
        shutil.copytree(site.parent, folder, dirs_exist_ok=True)
        click(page, "#retry")
        assert psnr(settled(page), pictures(house().gaussians, [camera_of(page)])) > LIKE_OUR_RENDERER
        assert text_of(page, "#streaming") is None

        for chunk in folder.glob("*-*/"):
            shutil.rmtree(chunk)
        page.reload()
        wait_until(page, "window.splatStream?.isSettled")
        assert "meta.json is missing" in text_of(page, "#notice") and "whole folder" in text_of(page, "#notice")

    page.goto(site.with_name("index.html").as_uri())
    assert "python -m http.server" in text_of(page, "#notice")

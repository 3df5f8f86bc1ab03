"""The viewer in a real headless Chromium, judged by its pixels, its words and the files that it writes."""

import re
import signal
from contextlib import ExitStack, closing

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

from splattrain import load_splat
from splattrain.formats.keyframes import read_keyframes
from splattrain.geometry.camera import NamedCamera
from splattrain.geometry.splat import Splat, turned_y_up
from splattrain.storage.open import open_splat
from splattrain.storage.splat_file import SplatFile
from splattrain.viewer import snapshot
from splattrain.viewer.photos import Photos
from splattrain.viewer.viewer import Viewer
from tests.support.browser import camera_of, drag, needs_chromium, open_page, shown, wait_until
from tests.support.house import degrees_off_level, house, is_sky, pictures, psnr, tilted_house
from tests.support.runs import fail, read_until, start, train
from tests.support.scenes import NAMES, picture
from tests.support.storage import write_splat

pytestmark = [pytest.mark.slow, needs_chromium]
PANEL_WIDTH = 310
WIDTH, HEIGHT = 480, 360  # of the picture
ENDLESS = "num_iters = 1000000\nmax_gaussians = 900\neval = true\n[recipe]\nlong_run_damping = 0"


@pytest.fixture
def visit(browser):
    """Starts a command, and opens the viewer that it announces."""
    processes = []

    def visit(*arguments, **options):
        processes.append(start(*arguments, "--port", 0, **options))
        url = read_until(processes[-1], "Viewer at").split()[-1]
        return processes[-1], open_page(browser, url, WIDTH + PANEL_WIDTH, HEIGHT)

    yield visit
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def show(browser, tmp_path):
    """Opens the viewer of a splat, with its server in this process."""
    with ExitStack() as cleanup:

        def show(splat, name="a.ply"):
            viewer = Viewer(tmp_path / name, Photos(pytest.fail), (0, 0, 0), None, ("127.0.0.1", 0), pytest.fail)
            cleanup.enter_context(closing(viewer)).show_for_editing(SplatFile(splat))
            return open_page(browser, viewer.url, WIDTH + PANEL_WIDTH, HEIGHT)

        yield show


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def server_picture(page):
    expect(page.locator("#picture")).to_be_visible()
    return shown(page)


def outline_pixels(page):
    shown(page)
    script = "c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.filter((v, i) => i % 4 == 3 && v)"
    return len(page.locator("#overlay").evaluate(script))


def test_a_finished_splat_shows_its_photos_renders_and_errors(tiny, tmp_path, visit):
    train(tiny, tmp_path / "splat.spz", num_iters=300)
    gaussians = load_splat(tmp_path / "splat.spz")
    process, page = visit("view", tmp_path / "splat.spz")
    expect(page).to_have_title(f"splat.spz · {len(gaussians):,} gaussians")
    expect(page.locator("#state")).to_have_text("Finished")
    page.get_by_label("Camera", exact=True).select_option(label=NAMES[3])
    camera = camera_of(page)
    assert psnr(shown(page), pictures(gaussians, [camera])) > 38

    photo = picture(tiny / "images" / NAMES[3])
    middles = np.s_[5::10, 5::10]  # of the photo's pixels, enlarged
    press(page, "Photo")
    assert psnr(server_picture(page)[middles], photo) > 33
    press(page, "Render")
    expect(page.locator("#picture")).to_be_hidden()
    press(page, "Error")
    error = np.abs(pictures(gaussians, [camera.resized(48, 36)])[0] - photo).mean(2)
    assert np.corrcoef(server_picture(page)[middles].sum(2).ravel(), error.ravel())[0, 1] > 0.9
    drag(page, (200, 200), (240, 200))
    expect(page.locator("#picture")).to_be_hidden()
    assert page.complaints == []

    listening = [each.laddr.ip for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0
    expect(page.locator("#state")).to_contain_text("Disconnected")
    fail("view", tmp_path / "splat.spz", "--host", "192.0.2.1", says=["cannot listen on 192.0.2.1"])


def test_watching_pausing_saving_and_stopping_a_run(tiny, tmp_path, visit):
    (tmp_path / "endless.toml").write_text(ENDLESS)
    process, page = visit("train", tiny, "--config", "endless.toml", "--view", cwd=tmp_path)
    state, step, saved = (page.locator(f"#{name}") for name in ("state", "step", "saved"))
    expect(state).to_have_text("Training")
    expect(page.locator("#loss polyline")).to_have_attribute("points", re.compile(r"(\S+ ){20}"))
    expect(page.locator("#held-out")).to_contain_text("PSNR of 2 held-out views")
    expect(page.get_by_role("button", name="Clean")).to_be_disabled()

    press(page, "Pause")
    expect(state).to_have_text("Paused")
    paused_at = re.search(r"Step ([\d,]+)", step.text_content())[1]
    press(page, "Save")
    expect(saved).to_contain_text(f"Saved splat.ply at step {paused_at} ")
    gaussians = load_splat(tmp_path / "splat.ply")
    revision = page.evaluate("fetch('state').then(response => response.json())")["revision"]
    wait_until(page, f"splatView.splat?.revision === {revision}")
    assert psnr(shown(page), pictures(gaussians, [camera_of(page)])) > 38

    (tmp_path / "splat.ckpt").unlink()
    (tmp_path / "splat.ckpt").mkdir()
    press(page, "Save")
    expect(saved).to_contain_text("Not saved. Cannot write splat.ckpt")
    expect(page.locator("#warnings")).to_contain_text("it is a folder")
    (tmp_path / "splat.ckpt").rmdir()
    press(page, "Resume")
    expect(step).not_to_contain_text(f"Step {paused_at} ")
    assert page.complaints == []

    process.send_signal(signal.SIGINT)
    expect(state).to_have_text("Stopped. Disconnected")
    expect(saved).to_contain_text("Saved splat.ply at step")


def test_levelling_cropping_undoing_and_saving(show, tmp_path):
    splat = tilted_house()
    write_splat(splat, tmp_path / "a.ply")
    page = show(splat)
    outcome, count = page.locator("#outcome"), page.locator("#count")
    expect(page.locator("#tilt")).to_contain_text("off level")
    press(page, "Level")
    expect(page.locator("#tilt")).to_have_text("level")
    press(page, "Clean")
    expect(outcome).to_contain_text("Cleaning removed")

    def crop(pixels):
        press(page, "Crop box")
        expect(top := page.get_by_title("Top of the box")).to_be_visible()
        shown(page)
        box = top.bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        drag(page, (x, y), (x, y + pixels))
        press(page, "Crop")
        expect(top).to_be_hidden()
        removed, before = (int(each.replace(",", "")) for each in re.findall(r"[\d,]+", outcome.text_content()))
        expect(count).to_have_text(f"{before - removed:,} gaussians")
        return before, before - removed

    before, whole_house = crop(0)
    press(page, "Undo")
    expect(count).to_have_text(f"{before:,} gaussians")
    _, without_roof = crop(80)
    assert whole_house / 2 < without_roof < whole_house - 100

    def save(name, ending=".ply"):
        page.get_by_label("File name").fill(name)
        page.get_by_label("Format").select_option(ending)
        press(page, "Save as")

    save("b")
    expect(outcome).to_contain_text("Saved b.ply")
    saved = open_splat(tmp_path / "b.ply", pytest.fail).splat
    assert len(saved.gaussians) == without_roof and degrees_off_level(saved.plain_cameras) < 0.5
    save("b", ".html")
    expect(outcome).to_contain_text("Saved b.html")
    assert page.complaints == []
    save("a")
    expect(outcome).to_contain_text("a.ply exists")
    assert len(load_splat(tmp_path / "a.ply")) == len(splat.gaussians)


def test_keyframes_are_the_views_that_were_shown(show, tmp_path):
    page = show(splat := tilted_house())
    seen = []
    for _ in range(3):
        drag(page, (200, 200), (260, 210))
        seen.append(camera_of(page))
        press(page, "Add view")
    press(page, "2")
    press(page, "Remove")
    press(page, "Save path")
    expect(page.locator("#outcome")).to_contain_text("--path")
    keys = [key.resized(WIDTH, HEIGHT) for key in read_keyframes(tmp_path / "a-path-1.json", splat)]
    assert psnr(pictures(splat.gaussians, keys), pictures(splat.gaussians, seen[::2])) > 50


def test_a_splat_too_large_to_send_is_drawn_whole_at_rest(show, monkeypatch):
    monkeypatch.setattr(snapshot, "MOST_SENT", 500)
    page = show(house())
    assert psnr(server_picture(page), pictures(house().gaussians, [camera_of(page)])) > 60
    assert page.evaluate("splatView.splat.count") == 500


def test_outlines_are_thin_can_be_picked_and_names_stay_text(show):
    name = "<img src=x onerror=alert(1)>"
    cameras = [NamedCamera(f"{name}{index}", camera) for index, camera in enumerate(house().plain_cameras)]
    page = show(Splat(house().gaussians, cameras), f"{name}.ply")
    camera_of(page)
    page.mouse.move(200, 200)
    page.mouse.wheel(0, 700)
    page.wait_for_timeout(200)
    assert 0 < outline_pixels(page) < 0.02 * WIDTH * HEIGHT
    eye = camera_of(page)
    x, y, z = eye.rotation @ (cameras[9].camera.position - eye.position)
    page.mouse.click(x / z * eye.fx + eye.cx, y / z * eye.fy + eye.cy)
    np.testing.assert_allclose(camera_of(page).position, cameras[9].camera.position)
    assert page.locator("#camera option:checked").text_content() == f"{name}9"
    assert page.locator("h1").text_content() == f"{name}.ply" and page.complaints == []


def test_a_y_up_export_without_cameras_is_upright_and_has_no_outlines(show, tmp_path):
    write_splat(turned_y_up(Splat(house().gaussians)), tmp_path / "up.ply")
    splat = open_splat(tmp_path / "up.ply", pytest.fail).splat
    page = show(splat)
    camera = camera_of(page)
    assert camera.rotation[1, 1] < -0.8 and camera.position[1] > 0
    assert np.linalg.norm(camera.position) < np.linalg.norm(splat.gaussians.means[is_sky(splat.gaussians)][0]) / 2
    assert outline_pixels(page) == 0 and page.locator("#cameras").is_hidden()

"""The viewer in a real headless Chromium, judged by its pixels, its words and the files that it writes."""

import re
import shlex
import shutil
import signal
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

from splattrain import SplatTrainError, load_splat
from splattrain.geometry.camera import NamedCamera
from splattrain.geometry.gaussians import turned_about_x
from splattrain.geometry.splat import Splat, turned_y_up
from splattrain.geometry.world import UNKNOWN_WORLD
from splattrain.storage.open import open_splat
from splattrain.storage.record import read_record
from splattrain.storage.splat_file import SplatFile
from splattrain.viewer import snapshot
from splattrain.viewer.photos import Photos
from splattrain.viewer.viewer import Viewer
from tests.support import in_process
from tests.support.browser import box_of, camera_of, drag, open_page, shown, wait_until
from tests.support.house import degrees_off_level, house, is_sky, pictures, psnr, tilted_house, walked_round_house
from tests.support.runs import fail, read_until, start, train
from tests.support.scenes import NAMES, picture
from tests.support.storage import write_splat

pytestmark = pytest.mark.slow
PANEL_WIDTH = 310
WIDTH, HEIGHT = 480, 360  # of the picture
SMALL = (PANEL_WIDTH + 160, 120)  # of the window, where little has to be seen. Software draws slowly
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

        def show(splat, name="a.ply", size=(WIDTH + PANEL_WIDTH, HEIGHT)):
            viewer = Viewer(tmp_path / name, Photos(no_scene), (0, 0, 0), None, ("127.0.0.1", 0))
            cleanup.enter_context(closing(viewer)).show_for_editing(SplatFile(splat))
            return open_page(browser, viewer.url, *size)

        yield show


def no_scene():
    raise SplatTrainError("There is no scene.")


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
    tiny = shutil.copytree(tiny, tmp_path / "scene")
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

    (tiny / "images" / NAMES[5]).unlink()
    press(page, "Render")
    page.get_by_label("Camera", exact=True).select_option(label=NAMES[5])
    expect(page.locator("#photo-note")).to_contain_text(NAMES[5])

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
    expect(page.locator("#advice")).to_have_text("To edit it afterwards: splattrain view splat.ply")

    press(page, "Pause")
    expect(state).to_have_text("Paused")
    paused_at = re.search(r"Step ([\d,]+)", step.text_content())[1]
    assert read_until(process, "Paused").startswith(f"Paused at step {paused_at.replace(',', '')}.")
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
    expect(page.locator("#warnings")).to_contain_text("it is a folder. Move that away")
    (tmp_path / "splat.ckpt").rmdir()
    press(page, "Save")
    expect(page.locator("#warnings")).not_to_contain_text("Cannot write")
    press(page, "Resume")
    expect(step).not_to_contain_text(f"Step {paused_at} ")
    assert page.complaints == []

    process.send_signal(signal.SIGINT)
    expect(state).to_have_text("Stopped. Disconnected")
    expect(saved).to_contain_text("Saved splat.ply at step")
    expect(page.locator("#advice")).to_have_text("To see and edit it: splattrain view splat.ply")
    assert "splattrain view splat.ply" in read_until(process, "The viewer closes")

    stopped_at = read_record(tmp_path / "splat.ply.json").run
    process, page = visit("train", tiny, "--resume", "splat.ckpt", "--view", cwd=tmp_path)
    run = page.evaluate("fetch('state').then(response => response.json())")["run"]
    assert run["step"] >= stopped_at.step and tuple(run["loss"][0]) == stopped_at.loss[0]
    expect(page.locator("#step")).to_contain_text("left")
    process.kill()
    expect(page.locator("#state")).to_have_text("Disconnected")
    expect(page.locator("#step")).not_to_contain_text("left")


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
        page.get_by_role("button", name="Crop", exact=True).dblclick()
        expect(top).to_be_hidden()
        removed, before = (int(each.replace(",", "")) for each in re.findall(r"[\d,]+", outcome.text_content()))
        expect(count).to_have_text(f"{before - removed:,} gaussians")
        return before, before - removed

    before, whole_house = crop(0)
    press(page, "Undo")
    expect(count).to_have_text(f"{before:,} gaussians")
    press(page, "Redo")
    expect(count).to_have_text(f"{whole_house:,} gaussians")
    press(page, "Undo")
    _, without_roof = crop(80)
    expect(page.get_by_role("button", name="Redo")).to_be_disabled()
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


def lower_the_top_of_the_box(page, presses):
    press(page, "Crop box")
    for _ in range(presses):
        page.get_by_title("Top of the box").press("ArrowDown")


def test_the_offered_command_renders_what_is_on_screen(show, tmp_path):
    write_splat(splat := walked_round_house(), tmp_path / "a.ply")
    page = show(splat, size=(PANEL_WIDTH + 240, 100))
    camera_of(page)
    page.get_by_label("Background").fill("#2040c0")
    for _ in range(3):
        drag(page, (100, 50), (120, 50))
        camera_of(page)
        press(page, "Add view")
    page.get_by_title("Keyframe 2").click()
    press(page, "Remove")
    lower_the_top_of_the_box(page, 15)
    page.reload()
    expect(page.locator("#keyframes button")).to_have_count(2)
    press(page, "Save path")
    expect(page.locator("#outcome")).to_contain_text("--path")
    wait_until(page, f"splatView.splat.count < {len(splat.gaussians)}")

    *command, _video = shlex.split(page.locator("#outcome").text_content().partition("splattrain ")[2])
    in_process.succeed(*command, tmp_path / "stills")
    stills = sorted((tmp_path / "stills").iterdir())
    assert len(stills) == 2
    for number, still in enumerate(stills, 1):
        page.get_by_title(f"Keyframe {number}").click()
        assert psnr(shown(page), picture(still)) > 38
    assert page.complaints == []


def test_what_a_crop_box_leaves_out_is_dimmed_and_not_saved(show, tmp_path):
    page = show(splat := walked_round_house(), size=SMALL)
    camera_of(page)
    lower_the_top_of_the_box(page, 22)
    camera = camera_of(page)
    dimmed = shown(page)
    page.get_by_role("button", name="Save as").dblclick()
    expect(page.locator("#outcome")).to_contain_text("Saved a-edited.ply")
    kept = load_splat(tmp_path / "a-edited.ply")
    assert len(kept) > 1000 and kept.means[:, 1].min() > -2
    whole, cropped = (pictures(each, [camera])[0] for each in (splat.gaussians, kept))
    is_gone = cropped.max(2) == 0
    assert dimmed[is_gone].mean() < 0.3 * whole[is_gone].mean()
    assert dimmed[cropped.min(2) > 50].mean() > 0.7 * cropped[cropped.min(2) > 50].mean()
    assert page.complaints == []


def test_a_presentation_outlasts_a_reload_and_is_saved_as_it_is_shown(show, browser, tmp_path):
    page = show(tilted_house(), size=SMALL)
    camera_of(page)
    page.get_by_label("Title").fill("The mill")
    press(page, "Level")
    for name in ("Yard", "Gate"):
        drag(page, (100, 60), (85, 63))
        camera_of(page)
        press(page, "Add viewpoint")
        page.keyboard.type(name)
    page.get_by_role("button", name="Move earlier").last.click()
    drag(page, (100, 60), (110, 60))
    opening = shown(page)
    press(page, "Open here")
    drag(page, (100, 60), (94, 60))
    before = camera_of(page)
    page.reload()
    expect(page.get_by_label("Title")).to_have_value("The mill")
    np.testing.assert_array_equal(camera_of(page).position, before.position)
    press(page, "Save as")
    expect(page.locator("#outcome")).to_contain_text("Saved a-edited.ply")

    in_process.succeed("edit", "a-edited.ply", "b.html", "--scale", 3, "--move", "5,0,1", cwd=tmp_path)
    sent = open_page(browser, (tmp_path / "b.html").as_uri(), SMALL[0] - PANEL_WIDTH, SMALL[1])
    assert sent.title() == "The mill" and psnr(shown(sent), opening) > 35
    assert sent.evaluate("splatView.presentation.viewpoints.map(each => each.name)") == ["Gate", "Yard"]


def test_another_tools_y_up_splat_is_one_click_from_upright(show, tmp_path):
    page = show(Splat(replace(turned_about_x(house().gaussians), world=UNKNOWN_WORLD)), size=SMALL)
    outcome = page.locator("#outcome")
    expect(page.locator("#tilt")).to_have_text("up is a guess")
    press(page, "Save as")
    expect(outcome).to_contain_text("Saved a-edited.ply")
    assert load_splat(tmp_path / "a-edited.ply").world.up is None

    page.get_by_role("button", name="Flip").dblclick()
    wait_until(page, "splatView.rig.limits.up[1] > 0.99")
    assert camera_of(page).position[1] > 0 and camera_of(page).rotation[1, 1] < -0.8
    page.get_by_label("Up", exact=True).select_option(label="y up")
    wait_until(page, "splatView.rig.limits.up[1] > 1 - 1e-12")
    upright = camera_of(page)
    press(page, "Roll 1° to the right")
    wait_until(page, "splatView.rig.limits.up[1] < 0.9999")
    assert camera_of(page).rotation[0, 1] == pytest.approx(np.sin(np.radians(1)), abs=0.002) and upright.rotation[
        0, 1
    ] == pytest.approx(0, abs=1e-6)
    press(page, "Undo")
    expect(outcome).to_have_text("Undone")
    page.get_by_label("File name").fill("b")
    press(page, "Save as")
    expect(outcome).to_contain_text("Saved b.ply")
    assert load_splat(tmp_path / "b.ply").world.up == (0, 1, 0)


def test_on_a_phone_a_message_covers_no_control_and_tab_reaches_them_all(show):
    page = show(house(), size=(320, 480))
    camera_of(page)
    for name in ("Add viewpoint", "Add view", "Save as"):
        press(page, name)
    expect(page.locator("#outcome")).to_contain_text("Saved")
    controls, outcome = box_of(page, "#controls"), box_of(page, "#outcome")
    assert controls["height"] > 140 and controls["y"] + controls["height"] <= outcome["y"] + 0.5

    press(page, "Crop box")
    expect(page.get_by_label("Turn the box")).to_be_visible()
    camera_of(page)
    page.locator("#splat").focus()
    page.evaluate("addEventListener('focusin', ({ target }) => (target.dataset.reached = 1))")
    usable = ":is(button, input, select):enabled:visible"
    for _ in range(page.locator(usable).count() + 1):
        page.keyboard.press("Tab")
    assert page.locator(f"{usable}:not([data-reached])").count() == 0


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
    page.get_by_label("Move freely").check()
    page.mouse.move(200, 200)
    page.mouse.wheel(0, 700)
    page.wait_for_timeout(200)
    assert 0 < outline_pixels(page) < 0.02 * WIDTH * HEIGHT
    eye = camera_of(page)
    x, y, z = eye.rotation @ (cameras[9].camera.position - eye.position)
    page.mouse.click(x / z * eye.fx + eye.cx, y / z * eye.fy + eye.cy)
    np.testing.assert_allclose(camera_of(page).position, cameras[9].camera.position)
    assert page.locator("#camera option:checked").text_content() == f"{name}9"
    assert page.locator("h1").text_content() == f"{name}.ply"
    expect(page.locator("#photo-note")).to_have_text(f"Cannot show the photo {name}9. There is no scene.")
    assert page.complaints == []


def test_a_y_up_export_without_cameras_is_upright_and_has_no_outlines(show, tmp_path):
    write_splat(turned_y_up(Splat(house().gaussians)), tmp_path / "up.ply")
    splat = open_splat(tmp_path / "up.ply", pytest.fail).splat
    page = show(splat, size=SMALL)
    camera = camera_of(page)
    assert camera.rotation[1, 1] < -0.8 and camera.position[1] > 0
    assert np.linalg.norm(camera.position) < np.linalg.norm(splat.gaussians.means[is_sky(splat.gaussians)][0]) / 2
    assert outline_pixels(page) == 0 and page.locator("#cameras").is_hidden()

"""The viewer in a real headless Chromium, judged by the pixels on its canvas."""

import io
import re
import shutil
import signal
import time

import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from splattrain import load_splat
from splattrain.scene import synthetic
from tests.support.runs import fail, read_until, start, train
from tests.support.scenes import CAMERAS

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--enable-unsafe-swiftshader",
]
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")


@pytest.fixture
def visit():
    """Starts a command, and opens the viewer that it announces."""
    with sync_playwright() as playwright:
        browser, processes = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS), []

        def open_page(*arguments, **options):
            processes.append(start(*arguments, "--port", 0, **options))
            url = read_until(processes[-1], "Viewer at").split()[-1]
            page = browser.new_page(viewport={"width": 1100, "height": 300})  # the panels stay clear of the middle
            page.route(lambda address: not address.startswith((url, "blob:", "data:")), lambda route: route.abort())
            page.set_default_timeout(120_000)
            page.goto(url)
            return processes[-1], page

        yield open_page
        browser.close()
        for process in processes:
            process.kill()
            process.communicate()


def likeness(page):
    """The correlation of the canvas's middle with the first photo."""
    box = page.locator("canvas").first.bounding_box()
    width = box["height"] * 4 / 3
    middle = box | {"x": box["x"] + (box["width"] - width) / 2, "width": width}
    shown = Image.open(io.BytesIO(page.screenshot(clip=middle))).convert("RGB").resize((48, 36), Image.Resampling.BOX)
    with np.errstate(invalid="ignore"):
        return np.corrcoef(np.ravel(shown), synthetic.photograph(CAMERAS[0]).ravel())[0, 1]


def wait_for_the_first_photo(page):
    deadline = time.monotonic() + 90
    while not (found := likeness(page)) > 0.85:
        assert time.monotonic() < deadline, f"the canvas correlates {found:.2f} with the photo"
        page.wait_for_timeout(500)


def test_a_finished_splat_opens_upright_at_the_first_camera(tiny, tmp_path, visit):
    train(tiny, tmp_path / "splat.spz", num_iters=300)
    process, page = visit("view", tmp_path / "splat.spz")
    wait_for_the_first_photo(page)
    listening = [each.laddr.ip for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0
    fail("view", tmp_path / "splat.spz", "--host", "192.0.2.1", says=["cannot listen on 192.0.2.1"])


def test_watching_pausing_and_saving_a_run(tiny, tmp_path, visit):
    (tmp_path / "endless.toml").write_text("num_iters = 1000000\nmax_gaussians = 900\n[recipe]\nlong_run_damping = 0")
    process, page = visit("train", tiny, "--config", "endless.toml", "--view", cwd=tmp_path)
    status = page.locator("textarea").first
    expect(status).to_have_value(re.compile(r"Step \d{4,} of 1000000"), timeout=120_000)
    page.get_by_role("button", name="Pause").click()
    page.get_by_role("button", name="Resume").wait_for()
    page.get_by_role("button", name="Save", exact=True).first.click()
    read_until(process, "Wrote splat.ply")
    wait_for_the_first_photo(page)
    paused = status.input_value()
    page.wait_for_timeout(1500)
    assert status.input_value() == paused and f"{len(load_splat(tmp_path / 'splat.ply'))} gaussians" in paused
    page.get_by_role("button", name="Resume").click()
    expect(status).not_to_have_value(paused, timeout=60_000)

"""A real headless Chromium, and what its pages or those of Firefox show."""

import contextlib
import io
import shutil

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from splattrain import Camera, save_page
from splattrain.export.packing import describe_camera
from tests.support.firefox import Firefox

# The headless shell is the same engine without a browser's windows, which cost a second for each page.
_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, _NAMES)), None)
FLAGS = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-gpu-watchdog",  # on a busy machine it would end the drawing process, and with that WebGL
    "--enable-unsafe-swiftshader",
]
PATIENCE = 60_000  # milliseconds
expect.set_options(timeout=PATIENCE)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield browser
        browser.close()


def open_page(browser, url, width, height, **options):
    """The page's `complaints` are its errors, its console's lines, and its requests for any other address."""
    if isinstance(browser, Firefox):
        return browser.open_page(url, width, height, **options)
    page = browser.new_page(viewport={"width": width, "height": height}, **options)
    page.complaints = []

    def refuse(route):
        page.complaints.append(route.request.url)
        route.abort()

    def note(message):
        if "GPU stall due to ReadPixels" not in message.text:  # of Chromium's own screenshots
            page.complaints.append(message.text)

    page.route(lambda address: not address.startswith((url, "file:", "blob:", "data:")), refuse)
    page.on("console", note)
    page.on("pageerror", lambda error: page.complaints.append(str(error)))
    page.set_default_timeout(PATIENCE)
    page.goto(url)
    return page


def page_of(browser, folder, splat, width, height, **options):
    save_page(splat.gaussians, folder / "a.html", cameras=splat.plain_cameras)
    return open_page(browser, (folder / "a.html").as_uri(), width, height, **options)


def close_pages(browser):
    if isinstance(browser, Firefox):
        browser.close_pages()
        return
    for context in browser.contexts:
        context.close()


def text_of(page, selector):
    """None unless it is displayed."""
    return page.evaluate(
        "s => document.querySelector(s).checkVisibility() ? document.querySelector(s).textContent : null", selector
    )


def box_of(page, selector):
    box = page.evaluate("selector => document.querySelector(selector).getBoundingClientRect().toJSON()", selector)
    return {name: box[name] for name in ("x", "y", "width", "height")}


def click(page, selector):
    box = box_of(page, selector)
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def wait_until(page, expression):
    """Playwright's own waiting would need eval, which the pages forbid."""
    for _ in range(PATIENCE // 50):
        if page.evaluate(f"Boolean({expression})"):
            return
        page.wait_for_timeout(50)
    notice = page.evaluate("document.querySelector('#notice')?.textContent")
    raise AssertionError(f"never true: {expression}. {notice} {getattr(page, 'complaints', '')}")


def shown(page):
    """The picture at rest, without the lines and words over it."""
    wait_until(page, "window.splatView?.isAtRest")
    show_words = (
        "value => document.querySelectorAll('header, footer, #overlay, .handle').forEach(e => e.style.opacity = value)"
    )
    page.evaluate(show_words, 0)
    pixels = page.screenshot(clip=box_of(page, "#splat"))
    page.evaluate(show_words, 1)
    return np.asarray(Image.open(io.BytesIO(pixels)).convert("RGB"))


def camera_of(page):
    wait_until(page, "window.splatView?.isAtRest")
    fields = page.evaluate("splatView.drawingCamera()")
    fields.pop("name", None)
    return Camera(**fields | {name: np.array(fields[name], float) for name in ("rotation", "position")})


def look_through(page, camera):
    wait_until(page, "window.splatView?.rig")
    page.evaluate("camera => splatView.rig.lookThrough(camera)", describe_camera(camera))


def drag(page, start, end, **options):
    page.mouse.move(*start)
    page.mouse.down(**options)
    page.mouse.move(*end, steps=3)
    page.mouse.up(**options)

"""Drawing a GLB over white with three.js, in a headless Chromium. `.ci/run tests` installs both."""

import base64
import contextlib
import io
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from benchmarking import ROOT
from PIL import Image
from playwright.sync_api import sync_playwright

from splattrain import Camera

THREE = ROOT / "build/node/node_modules/three"
ADDRESS = "http://localhost"  # nothing listens there: each request is answered from a file
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu-watchdog",
    "--enable-unsafe-swiftshader",
]
DEPTH_RANGE = (0.1, 100)


@contextlib.contextmanager
def drawing(mesh: Path) -> Iterator[Callable[..., np.ndarray]]:
    """Gives a function from a camera to a uint8 picture. With `as_clay`, that shows the shape without the texture."""
    chromium = shutil.which("chromium")
    if not chromium or not THREE.is_dir():
        sys.exit("Error: this needs Chromium and three.js. Install them with: .ci/run tests")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=FLAGS).new_page()
        page.set_default_timeout(300_000)
        page.route(f"{ADDRESS}/", lambda route: route.fulfill(path=Path(__file__).with_suffix(".html")))
        page.route(f"{ADDRESS}/mesh.glb", lambda route: route.fulfill(path=mesh))
        page.route(
            f"{ADDRESS}/three/**", lambda route: route.fulfill(path=THREE / route.request.url.partition("/three/")[2])
        )
        page.goto(f"{ADDRESS}/")
        page.wait_for_function("'draw' in window")

        def draw(camera: Camera, as_clay: bool = False) -> np.ndarray:
            pose = np.eye(4)
            pose[:3] = np.column_stack([camera.rotation.T * (1, -1, -1), camera.position])
            view = {name: float(getattr(camera, name)) for name in ("width", "height", "fx", "fy", "cx", "cy")}
            view |= {"near": DEPTH_RANGE[0], "far": DEPTH_RANGE[1], "pose": pose.ravel().tolist(), "asClay": as_clay}
            png = base64.b64decode(page.evaluate("view => draw(view)", view).partition(",")[2])
            return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))

        yield draw

"""A real headless Firefox, with as much of Playwright's interface as the page's tests use.

Playwright drives only its own build of Firefox, so this speaks WebDriver BiDi to the system's.
"""

import base64
import contextlib
import itertools
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from websockets.sync.client import connect

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
PREFERENCES = {"webgl.force-enabled": True, "general.smoothScroll": False}
WITHOUT_A_SCREEN = {"MOZ_WEBGL_FORCE_EGL": "1", "EGL_PLATFORM": "surfaceless"}  # Mesa then draws WebGL
PATIENCE = 120  # seconds
BUTTONS = {"left": 0, "right": 2}
KEYS = {
    "Tab": "\ue004",
    "Enter": "\ue007",
    "Escape": "\ue00c",
    "ArrowLeft": "\ue012",
    "ArrowUp": "\ue013",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}


class Frame:
    def __init__(self, browser, context):
        self.browser = browser
        self.context = context

    def send(self, method, **parameters):
        return self.browser.send(method, context=self.context, **parameters)

    def evaluate(self, expression, argument=None):
        function = f"""async () => {{
            const value = ({expression});
            return JSON.stringify(await (typeof value === "function" ? value({json.dumps(argument)}) : value) ?? null);
        }}"""
        target = {"context": self.context}
        answer = self.browser.send(
            "script.callFunction", functionDeclaration=function, target=target, awaitPromise=True
        )
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return json.loads(answer["result"]["value"])

    def wait_for_timeout(self, milliseconds):
        time.sleep(milliseconds / 1000)


class Mouse:
    def __init__(self, page):
        self._page = page
        self._place = (0, 0)

    def _act(self, kind, *actions):
        self._page.send("input.performActions", actions=[{"type": kind, "id": kind, "actions": actions}])

    def move(self, x, y, steps=1):
        from_x, from_y = self._place
        shares = [step / steps for step in range(1, steps + 1)]
        places = [(round(from_x + (x - from_x) * share), round(from_y + (y - from_y) * share)) for share in shares]
        self._act("pointer", *({"type": "pointerMove", "x": x, "y": y} for x, y in places))
        self._place = places[-1]

    def down(self, button="left"):
        self._act("pointer", {"type": "pointerDown", "button": BUTTONS[button]})

    def up(self, button="left"):
        self._act("pointer", {"type": "pointerUp", "button": BUTTONS[button]})

    def click(self, x, y):
        self.move(x, y)
        self.down()
        self.up()

    def wheel(self, across, down):
        x, y = self._place
        self._act("wheel", {"type": "scroll", "x": x, "y": y, "deltaX": across, "deltaY": down})


class Keyboard:
    def __init__(self, page):
        self._page = page

    def press(self, key):
        actions = [{"type": kind, "value": KEYS.get(key, key)} for kind in ("keyDown", "keyUp")]
        self._page.send("input.performActions", actions=[{"type": "key", "id": "key", "actions": actions}])


class Page(Frame):
    def __init__(self, browser, context):
        super().__init__(browser, context)
        self.mouse = Mouse(self)
        self.keyboard = Keyboard(self)
        self.complaints = browser.complaints

    @property
    def frames(self):
        (tree,) = self.browser.send("browsingContext.getTree", root=self.context)["contexts"]
        return [self, *(Frame(self.browser, child["context"]) for child in tree["children"])]

    def goto(self, url):
        self.send("browsingContext.navigate", url=url, wait="complete")

    def screenshot(self, clip=None):
        options = {"clip": {"type": "box", **clip}} if clip else {}
        return base64.b64decode(self.send("browsingContext.captureScreenshot", **options)["data"])


class Firefox:
    """It has one page at a time. Its `complaints` are errors, console lines, and requests for any other address."""

    def __init__(self, connection):
        self._connection = connection
        self._ids = itertools.count()
        self.complaints = []
        self._allowed = ("file:", "blob:", "data:")
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded", "network.beforeRequestSent"])
        self._context = self.send("browsingContext.create", type="tab")["context"]

    def _note(self, event):
        if event["method"] == "log.entryAdded":
            self.complaints.append(event["params"]["text"])
        elif not (url := event["params"]["request"]["url"]).startswith(self._allowed):
            self.complaints.append(url)

    def send(self, method, **parameters):
        self._connection.send(json.dumps({"id": next(self._ids), "method": method, "params": parameters}))
        while (message := json.loads(self._connection.recv(PATIENCE)))["type"] == "event":
            self._note(message)
        assert message["type"] == "success", message
        return message["result"]

    def open_page(self, url, width, height):
        page = Page(self, self._context)
        page.send("browsingContext.setViewport", viewport={"width": width, "height": height}, devicePixelRatio=1)
        self.complaints.clear()
        self._allowed = (url, "file:", "blob:", "data:")
        page.goto(url)
        return page

    def close_pages(self):
        self.send("input.releaseActions", context=self._context)
        Page(self, self._context).goto("about:blank")


def _address(profile, process):
    announcement = profile / "WebDriverBiDiServer.json"
    for _ in range(10 * PATIENCE):
        assert process.poll() is None, "Firefox did not start"
        with contextlib.suppress(OSError, ValueError):
            return "ws://{ws_host}:{ws_port}/session".format(**json.loads(announcement.read_text()))
        time.sleep(0.1)
    raise AssertionError("Firefox never listened")


@contextlib.contextmanager
def firefox():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        profile = Path(folder)
        lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()]
        (profile / "user.js").write_text("".join(lines))
        command = [FIREFOX, "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port", "0"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=os.environ | WITHOUT_A_SCREEN | {"HOME": folder}, **quiet) as process:
            try:
                with connect(_address(profile, process), max_size=None, proxy=None) as connection:
                    yield Firefox(connection)
            finally:
                process.terminate()

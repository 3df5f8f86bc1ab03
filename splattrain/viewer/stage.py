"""A viser page that shows a splat and its cameras. The browser draws it, in its base colours."""

import contextlib
import io
import math
import socket
import time

import numpy as np
import viser
from scipy.spatial.transform import Rotation
from scipy.special import expit

from splattrain.camera import Camera, upward
from splattrain.errors import SplatTrainError, reason
from splattrain.gaussians import SH_FACTORS, Gaussians
from splattrain.scene import extent

MOST_SHOWN = 2_000_000
_DISTANCE = 10.0  # viser sends covariances as float16, which suits a scene about this far away


def _free_port(host: str, port: int) -> int:
    """The first free port from `port` on. viser would hang if it could not listen."""
    for candidate in (*range(port, min(port + 100, 65536)), 0):
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            with socket.create_server((host, candidate), family=family) as probe:
                return int(probe.getsockname()[1])
        except (OSError, UnicodeError, TypeError) as error:
            cause = reason(error)
    raise SplatTrainError(
        f"The viewer cannot listen on {host}: {cause}. Give --host an address of this machine, such as 127.0.0.1."
    )


class Stage:
    """The scene is turned and scaled so that up is +z and the first camera looks at the origin."""

    def __init__(self, cameras: list[Camera], points: np.ndarray, host: str, port: int) -> None:
        first = cameras[0]
        distance = extent.viewing_distance([first], points) or extent.focus_distance(cameras)
        self._origin, self._scale = first.position + distance * first.rotation[2], _DISTANCE / distance
        self._turn = Rotation.align_vectors([[0, 0, 1]], [upward(cameras)])[0]
        self._splat: viser.GaussianSplatHandle | None = None
        port = _free_port(host, port)
        with contextlib.redirect_stdout(io.StringIO()):  # viser's banner
            self.server = viser.ViserServer(host, port, label="splattrain", verbose=False)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server.get_port()}"
        self.server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        self.server.scene.set_background_image(np.zeros((2, 2, 3), np.uint8))
        start = self.server.initial_camera
        start.position, start.look_at, start.up = self._place(first.position), (0, 0, 0), (0, 0, 1)
        start.fov, start.far = 2 * math.atan(first.height / 2 / first.fy), 1e4
        self._add_cameras([cameras[index] for index in extent.spaced(len(cameras), 1000)])

    def _place(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(self._turn.apply((points - self._origin) * self._scale))

    def _add_cameras(self, cameras: list[Camera]) -> None:
        segments = []
        for camera in cameras[1:]:  # the first would be drawn across the opening view
            x, y = camera.width / 2 / camera.fx, camera.height / 2 / camera.fy
            rays = np.array([[-x, -y, 1], [x, -y, 1], [x, y, 1], [-x, y, 1], [0, 0, 0]]) @ camera.rotation
            corners = self._place(camera.position + rays * 0.25 / self._scale)
            segments += [corners[[i, j]] for i in range(4) for j in ((i + 1) % 4, 4)]
        outlines = self.server.scene.add_line_segments("/cameras", np.reshape(segments, (-1, 2, 3)), (255, 170, 40))
        switch = self.server.gui.add_checkbox("Show cameras", True)
        switch.on_update(lambda _: setattr(outlines, "visible", switch.value))

    def show(self, splat: Gaussians) -> None:
        if len(splat) > MOST_SHOWN:
            weight = expit(splat.logit_opacities) * np.exp(np.median(splat.log_scales, axis=1).clip(max=20))
            splat = Gaussians(splat.table[np.argpartition(-weight, MOST_SHOWN)[:MOST_SHOWN]])
        if not len(splat):
            return
        turned = self._turn.as_matrix() @ Rotation.from_quat(splat.quaternions[:, [1, 2, 3, 0]]).as_matrix()
        axes = turned.astype(np.float32) * np.exp(np.minimum(splat.log_scales + math.log(self._scale), 5))[:, None]
        arrays = (
            self._place(splat.means), axes @ axes.transpose(0, 2, 1),
            (0.5 + SH_FACTORS[0] * splat.sh[:, 0]).clip(0, 1), expit(splat.logit_opacities)[:, None],
        )  # fmt: skip
        if self._splat is None:
            self._splat = self.server.scene.add_gaussian_splats("/splat", *arrays)
        else:
            self._splat.set_gaussians(*arrays)

    def wait(self) -> None:
        while True:
            time.sleep(1)

    def close(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            self.server.stop()

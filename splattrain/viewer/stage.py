"""A viser page that shows a splat and its cameras. The browser draws it, in its base colours."""

import contextlib
import io
import math
import socket
import time
from dataclasses import replace

import numpy as np
import viser
from scipy.spatial.transform import Rotation
from scipy.special import expit

from splattrain.backends.rasterizer import BLUR
from splattrain.camera import Camera, upward
from splattrain.errors import SplatTrainError, reason
from splattrain.gaussians import SH_FACTORS, Gaussians
from splattrain.sampling import spaced
from splattrain.scene import extent

MOST_SHOWN = 2_000_000
_DISTANCE = 10.0  # viser sends covariances as float16, which suits a scene about this far away
_LARGEST_LOG_SCALE = 5  # its variance still fits in float16
_FAR_PLANE = 1e4
_MOST_OUTLINES = 1000
_OUTLINE_DEPTH = 0.25  # in the page's units
_OUTLINE_COLOUR = (255, 170, 40)
_PORTS_TRIED = 100
_LAST_PORT = 65_535
_ANY_PORT = 0


def _is_ipv6(host: str) -> bool:
    return ":" in host


def _free_port(host: str, port: int) -> int:
    """The first free port from `port` on. viser would hang if it could not listen."""
    family = socket.AF_INET6 if _is_ipv6(host) else socket.AF_INET
    nearby_ports = range(port, min(port + _PORTS_TRIED, _LAST_PORT + 1))
    for candidate in (*nearby_ports, _ANY_PORT):
        try:
            with socket.create_server((host, candidate), family=family) as probe:
                return int(probe.getsockname()[1])
        except (OSError, UnicodeError, TypeError) as error:
            cause = reason(error)
    raise SplatTrainError(
        f"The viewer cannot listen on {host}: {cause}. Give --host an address of this machine, such as 127.0.0.1."
    )


def _most_prominent(splat: Gaussians, count: int) -> Gaussians:
    """Ranked by opacity times the middle one of the three scales."""
    middle_scales = np.exp(np.median(splat.log_scales, axis=1).clip(max=20))
    prominence = expit(splat.logit_opacities) * middle_scales
    return replace(splat, table=splat.table[np.argpartition(-prominence, count)[:count]])


def _blur_compensation(splat: Gaussians, pixel_size: float) -> np.ndarray:
    """The page cannot antialias. This is the factor on each opacity for a view from the first camera's distance."""
    _, *face_on = np.sort(splat.log_scales, axis=1).T
    log_blur = math.log(BLUR * pixel_size**2)
    return np.asarray(np.sqrt(np.prod([expit(2 * log_scale - log_blur) for log_scale in face_on], axis=0)))


class Stage:
    """The scene is turned and scaled so that up is +z and the first camera looks at the origin."""

    def __init__(self, cameras: list[Camera], points: np.ndarray, host: str, port: int) -> None:
        first = cameras[0]
        distance = extent.viewing_distance([first], points) or extent.focus_distance(cameras)
        self._origin = first.position + distance * first.rotation[2]
        self._scale = _DISTANCE / distance
        self._turn = Rotation.align_vectors([[0, 0, 1]], [upward(cameras)])[0]
        self._pixel_size = distance / first.fx
        self._splat: viser.GaussianSplatHandle | None = None

        port = _free_port(host, port)
        with contextlib.redirect_stdout(io.StringIO()):  # viser's banner
            self.server = viser.ViserServer(host, port, label="splattrain", verbose=False)
        address = f"[{host}]" if _is_ipv6(host) else host
        self.url = f"http://{address}:{self.server.get_port()}"
        self.server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        self.server.scene.set_background_image(np.zeros((2, 2, 3), np.uint8))
        self._open_at(first)
        self._add_cameras([cameras[index] for index in spaced(len(cameras), _MOST_OUTLINES)])

    def _place(self, points: np.ndarray) -> np.ndarray:
        """From the scene's coordinates to the page's."""
        return np.asarray(self._turn.apply((points - self._origin) * self._scale))

    def _open_at(self, camera: Camera) -> None:
        start = self.server.initial_camera
        start.position = self._place(camera.position)
        start.look_at = (0, 0, 0)
        start.up = (0, 0, 1)
        start.fov = 2 * math.atan(camera.height / 2 / camera.fy)
        start.far = _FAR_PLANE

    def _outline(self, camera: Camera) -> list[tuple[np.ndarray, np.ndarray]]:
        """The eight edges of the camera's frustum."""
        x = camera.width / 2 / camera.fx
        y = camera.height / 2 / camera.fy
        rays = np.array([[-x, -y, 1], [x, -y, 1], [x, y, 1], [-x, y, 1], [0, 0, 0]]) @ camera.rotation
        *corners, apex = self._place(camera.position + rays * _OUTLINE_DEPTH / self._scale)
        edges = []
        for corner, next_corner in zip(corners, corners[1:] + corners[:1], strict=True):
            edges.append((corner, next_corner))
            edges.append((corner, apex))
        return edges

    def _add_cameras(self, cameras: list[Camera]) -> None:
        edges = []
        for camera in cameras[1:]:  # the first would be drawn across the opening view
            edges += self._outline(camera)
        outlines = self.server.scene.add_line_segments("/cameras", np.reshape(edges, (-1, 2, 3)), _OUTLINE_COLOUR)
        switch = self.server.gui.add_checkbox("Show cameras", True)
        switch.on_update(lambda _: setattr(outlines, "visible", switch.value))

    def _covariances(self, splat: Gaussians) -> np.ndarray:
        """`[N, 3, 3]`, in the page's coordinates."""
        xyzw = splat.quaternions[:, [1, 2, 3, 0]]
        rotations = self._turn.as_matrix() @ Rotation.from_quat(xyzw).as_matrix()
        scales = np.exp(np.minimum(splat.log_scales + math.log(self._scale), _LARGEST_LOG_SCALE))
        axes = rotations.astype(np.float32) * scales[:, None]
        return np.asarray(axes @ axes.transpose(0, 2, 1))

    def show(self, splat: Gaussians) -> None:
        if len(splat) > MOST_SHOWN:
            splat = _most_prominent(splat, MOST_SHOWN)
        if not len(splat):
            return
        centres = self._place(splat.means)
        covariances = self._covariances(splat)
        colours = (0.5 + SH_FACTORS[0] * splat.sh[:, 0]).clip(0, 1)
        opacities = expit(splat.logit_opacities)[:, None]
        if splat.antialiased:
            opacities *= _blur_compensation(splat, self._pixel_size)[:, None]
        if self._splat is None:
            self._splat = self.server.scene.add_gaussian_splats("/splat", centres, covariances, colours, opacities)
        else:
            self._splat.set_gaussians(centres, covariances, colours, opacities)

    def wait(self) -> None:
        while True:
            time.sleep(1)

    def close(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            self.server.stop()

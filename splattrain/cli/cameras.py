"""The cameras that `view` and `render` look from."""

from pathlib import Path

from splattrain.camera import NamedCamera
from splattrain.cli import console
from splattrain.config import Config
from splattrain.errors import SplatTrainError
from splattrain.gaussians import moved_to
from splattrain.provenance import open_splat
from splattrain.scene.load import read_scene
from splattrain.splat import Splat
from splattrain.viewer.orbit import orbit


def splat_with_cameras(file: Path, scene: Path | None, images: Path | None, model: Path | None) -> Splat:
    """The cameras are the scene's if one is given, else the splat's own, else an orbit."""
    if scene is None and (images is not None or model is not None):
        raise SplatTrainError("--images and --model describe a scene. Give --scene too, or leave them out.")
    splat = open_splat(file, console.warn, needs_cameras=scene is None).splat
    if scene is not None:
        # Stills have the size of the photos, unless --width says otherwise.
        loaded = read_scene(scene, Config(images=images, model=model, max_size=0))
        cameras = [NamedCamera(view.name, view.camera) for view in loaded.views]
        return Splat(moved_to(splat.gaussians, loaded.offset), cameras)
    if splat.cameras:
        return splat
    return Splat(splat.gaussians, [NamedCamera("orbit", camera) for camera in orbit(splat.gaussians.means)])

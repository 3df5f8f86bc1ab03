"""Opening a splat with the cameras that a command line chooses."""

from dataclasses import replace
from pathlib import Path

from splattrain.cli import console
from splattrain.editing.aligning import with_cameras_of
from splattrain.formats.rows import Accept, only_what_fits
from splattrain.scene.load import read_scene
from splattrain.scene.scene import Scene
from splattrain.settings.config import Config
from splattrain.storage.open import open_splat
from splattrain.storage.privacy import ANONYMOUS_CAMERA
from splattrain.storage.splat_file import SplatFile
from splattrain.support.errors import SplatTrainError


def open_with_cameras(
    file: Path,
    scene: Path | None,
    images: Path | None,
    model: Path | None,
    prefers_own: bool = False,
    accept: Accept = only_what_fits,
) -> tuple[SplatFile, Scene | None]:
    """The cameras are the scene's if one is given, and else the splat's own, if it has any.

    With `prefers_own`, a splat keeps its own if they are of the scene's photos, since training may have refined them.
    """
    if scene is None and (images is not None or model is not None):
        raise SplatTrainError("--images and --model describe a scene. Give --scene too, or leave them out.")
    opened = open_splat(file, console.warn, needs_cameras=scene is None, accept=accept)
    if scene is None:
        return opened, None
    loaded = read_scene(scene, Config(images=images, model=model, max_size=0))  # so stills have the photos' size
    splat = with_cameras_of(opened.splat, loaded, file)
    own_names = [name for name, _ in opened.splat.cameras]
    if prefers_own and own_names in ([name for name, _ in splat.cameras], [ANONYMOUS_CAMERA] * len(splat.cameras)):
        splat = opened.splat
    return replace(opened, splat=splat, sources=(*opened.sources, *loaded.input_files())), loaded

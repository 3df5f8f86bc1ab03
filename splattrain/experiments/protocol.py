"""Finding the scenes in a folder, and loading each as published results have it."""

import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from splattrain.experiments.standard_scenes import STANDARD_SCENES, StandardScene, standard_scene
from splattrain.scene.load import read_scene
from splattrain.scene.names import entries
from splattrain.scene.scene import Scene
from splattrain.settings.config import SIZE_SETTINGS, Config
from splattrain.support.errors import SplatTrainError

_SIGNS_OF_A_SCENE = {"sparse", "transforms.json", "transforms_train.json"}
_DEEPEST = 3  # levels of folders, as in data/tandt_db/tandt/truck


def _scenes_in(folder: Path, levels: int) -> Iterator[Path]:
    names = entries(folder)
    if _SIGNS_OF_A_SCENE & {name.lower() for name in names}:
        yield folder
    elif levels:
        for name in names:
            if not name.startswith((".", "__")) and os.path.isdir(folder / name):
                yield from _scenes_in(folder / name, levels - 1)


def name_of(scene: Path) -> str:
    """As a record gives it, so with links followed. A file of cameras has the name of its folder."""
    path = Path(os.path.realpath(scene))
    return path.parent.name if path.name.lower() in _SIGNS_OF_A_SCENE else path.name


def find_scenes(paths: list[Path]) -> dict[str, Path]:
    """By name. A path with no COLMAP or transforms.json scene in it is taken to be a scene of another kind."""
    found: dict[str, Path] = {}
    for path in paths:
        for scene in list(_scenes_in(path, _DEEPEST)) or [path]:
            first = found.setdefault(name_of(scene), scene)
            if os.path.realpath(first) != os.path.realpath(scene):
                raise SplatTrainError(
                    f"{first} and {scene} have the same name, so their runs would share a folder. Give only one."
                )
    return found


def _protocol_settings(standard: StandardScene, given: Collection[str]) -> dict[str, Any]:
    """Masks and depth maps are left out, since other trainers' users leave their own in these folders."""
    unless_given: dict[tuple[str, ...], dict[str, Any]] = {
        SIZE_SETTINGS: {"downscale_factor": standard.reduction},
        ("background",): {"background": standard.background},
        ("masks", "no_masks"): {"no_masks": True},
        ("depths", "no_depths"): {"no_depths": True},
    }
    settings: dict[str, Any] = {}
    for names, values in unless_given.items():
        if not any(name in given for name in names):
            settings |= values
    return settings


def _size_of(scene: Scene) -> tuple[int, int]:
    camera = scene.training_views[0].camera
    return camera.width, camera.height


def _at_published_size(scene: Scene, standard: StandardScene, warn: Callable[[str], None]) -> Scene:
    if not standard.has_size(*_size_of(scene)):  # its photos have been reduced already, or are the originals
        return scene.with_size_of(Config(downscale_factor=1, max_size=max(standard.width, standard.height)))
    reduced = f"images_{standard.reduction}"
    if standard.reduction > 1 and reduced not in {path.parent.name for path in scene.photo_paths().values()}:
        warn(f"{scene.label} has no {reduced}, so its photos are reduced here. That moves the scores a little")
    return scene


def load_by_protocol(path: Path, config: Config, given: Collection[str], warn: Callable[[str], None]) -> Scene:
    """The settings that are `given` stay as `config` has them. Any other scene only gets its photos held out."""
    config = config.replace(eval=True)
    name = name_of(path)
    standard = STANDARD_SCENES.get(name.lower())
    if standard is None:
        return read_scene(path, config)
    scene = read_scene(path, config.replace(**_protocol_settings(standard, given)))
    if standard_scene(name, len(scene.training_views)) is None:
        warn(
            f"{path} has {len(scene.training_views)} training photos, and {name} of {standard.data_set} has "
            f"{standard.training_photos}. So it is taken for another scene"
        )
        return read_scene(path, config)
    if not any(setting in given for setting in SIZE_SETTINGS):
        scene = _at_published_size(scene, standard, warn)
    if departures := standard.departures(*_size_of(scene), len(scene.held_out_views), scene.config.background):
        warn(f"The scores of {path} will not compare with published ones. It has {'; '.join(departures)}")
    return scene

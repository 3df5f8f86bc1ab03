"""splattrain: an end-to-end 3D Gaussian splatting trainer.

The names in `__all__` are the public API; every submodule is private. They load on first use, so
that `splattrain --help` imports neither torch nor Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from splattrain.support.version import __version__ as __version__

if TYPE_CHECKING:
    from splattrain.api import (
        Renderer,
        Result,
        Step,
        checkpoint_config,
        edit,
        evaluate,
        load_splat,
        make_mesh,
        save_mesh,
        save_page,
        save_splat,
        train,
    )
    from splattrain.events import Control, Evaluated, Event, Loading, Message, Progress, Refined, Saved, Score, Scored
    from splattrain.geometry.camera import Camera
    from splattrain.geometry.gaussians import Gaussians
    from splattrain.geometry.mesh import Mesh
    from splattrain.scene.load import load_scene
    from splattrain.scene.model import View
    from splattrain.scene.scene import Scene
    from splattrain.settings.config import Config
    from splattrain.support.errors import SplatTrainError

__all__ = [
    "Camera",
    "Config",
    "Control",
    "Evaluated",
    "Event",
    "Gaussians",
    "Loading",
    "Mesh",
    "Message",
    "Progress",
    "Refined",
    "Renderer",
    "Result",
    "Saved",
    "Scene",
    "Score",
    "Scored",
    "SplatTrainError",
    "Step",
    "View",
    "checkpoint_config",
    "edit",
    "evaluate",
    "load_scene",
    "load_splat",
    "make_mesh",
    "save_mesh",
    "save_page",
    "save_splat",
    "train",
]

# Lightest first: a name comes from the first of these that has it.
_HOMES = (
    "support.errors",
    "settings.config",
    "geometry.camera",
    "geometry.gaussians",
    "events",
    "geometry.mesh",
    "scene.model",
    "scene.scene",
    "scene.load",
    "api",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            module = import_module(f"splattrain.{home}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'splattrain' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

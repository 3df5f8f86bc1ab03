"""Which app wrote a file or a folder, and its reading."""

from collections import Counter
from pathlib import Path

import numpy as np

from splattrain.scene.model import Reconstruction
from splattrain.scene.names import matching_or_itself
from splattrain.scene.readers.apps.common import READ_ERRORS, App, Export
from splattrain.scene.readers.apps.llff import LLFF
from splattrain.scene.readers.apps.meshroom import MESHROOM
from splattrain.scene.readers.apps.metashape import METASHAPE
from splattrain.scene.readers.apps.openmvg import OPENMVG
from splattrain.scene.readers.apps.opensfm import OPENSFM
from splattrain.scene.readers.apps.polycam import POLYCAM
from splattrain.scene.readers.apps.realityscan import REALITYSCAN
from splattrain.scene.readers.apps.record3d import RECORD3D
from splattrain.scene.readers.apps.scanner_app import SCANNER_APP
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.text import excerpt, first_few

APPS = (POLYCAM, SCANNER_APP, RECORD3D, OPENSFM, OPENMVG, MESHROOM, METASHAPE, REALITYSCAN, LLFF)


def _recognises(app: App, path: Path) -> bool:
    try:
        return path.is_file() and app.recognises(path)
    except (OSError, ValueError):
        return False


def find_export(path: Path) -> tuple[App, Path] | None:
    """The app and its file, given that file or a scene's folder."""
    for app in APPS:
        candidates = [file for pattern in app.places for file in matching_or_itself(path, pattern)]
        for file in dict.fromkeys(candidates):
            if _recognises(app, file):
                return app, file
    return None


def _check_names(model: Reconstruction) -> None:
    for name, count in Counter(photo.name for photo in model.photos).items():
        if not 0 < len(name) <= limits.NAME_BYTES or "\0" in name:
            raise ValueError(f"{excerpt(name)} is not the name of a photo")
        if count > 1:
            raise ValueError(f"{count} photos have the name {name}")


def read_export(app: App, export: Export) -> Reconstruction:
    export.report.files.add(export.path)
    try:
        with np.errstate(all="ignore"):  # what is not finite is refused
            model = app.read(export)
        _check_names(model)
    except READ_ERRORS as error:
        raise SplatTrainError(
            f"Cannot read {export.path}, from {app.name}: {reason(error)}. Export it again, or as a COLMAP model."
        ) from error
    unposed = export.report.unposed
    if unposed and not model.photos:
        raise SplatTrainError(
            f"{export.path}, from {app.name}, has a pose for none of its {len(unposed)} photos. "
            "Align the photos there, and export the result."
        )
    if unposed:
        export.report.warnings.append(f"{app.name} gives no pose for {len(unposed)} photos: {first_few(unposed)}")
    return model

"""Which app wrote a file or a folder, and its reading."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from splattrain.scene.model import Reconstruction
from splattrain.scene.names import matching_or_itself
from splattrain.scene.readers.apps.common import App, Export
from splattrain.scene.readers.apps.llff import LLFF
from splattrain.scene.readers.apps.meshroom import MESHROOM
from splattrain.scene.readers.apps.metashape import METASHAPE
from splattrain.scene.readers.apps.openmvg import OPENMVG
from splattrain.scene.readers.apps.opensfm import OPENSFM
from splattrain.scene.readers.apps.polycam import POLYCAM
from splattrain.scene.readers.apps.realityscan import REALITYSCAN
from splattrain.scene.readers.apps.record3d import RECORD3D
from splattrain.scene.readers.apps.scanner_app import SCANNER_APP
from splattrain.scene.readers.faults import READ_ERRORS, check_some_are_left, with_sound_names
from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.text import first_few

APPS = (POLYCAM, SCANNER_APP, RECORD3D, OPENSFM, OPENMVG, MESHROOM, METASHAPE, REALITYSCAN, LLFF)
_COPYING_SECONDS = 60  # files whose times are closer than this may just have been copied together


def _recognises(app: App, path: Path) -> bool:
    try:
        return path.is_file() and app.recognises(path)
    except READ_ERRORS:
        return False


def _newest_first(files: list[Path]) -> list[Path]:
    """Of those that are equally new, the largest."""
    newest = max((file.stat().st_mtime for file in files), default=0)

    def rank(file: Path) -> tuple[float, int]:
        status = file.stat()
        return max(newest - status.st_mtime, _COPYING_SECONDS), -status.st_size

    return sorted(files, key=rank)


def _files_of(app: App, path: Path) -> Iterator[Path]:
    for pattern in app.places:
        recognised = (file for file in matching_or_itself(path, pattern) if _recognises(app, file))
        yield from islice(recognised, 1) if app.has_a_file_a_frame else _newest_first(list(recognised))


def find_exports(path: Path) -> list[tuple[App, Path]]:
    """Each app's files, best first, given a file or a scene's folder."""
    return [(app, file) for app in APPS for file in dict.fromkeys(_files_of(app, path))]


def read_export(app: App, export: Export) -> Reconstruction:
    export.report.files.add(export.path)
    try:
        with np.errstate(all="ignore"):  # what is not finite is refused
            model = app.read(export)
    except READ_ERRORS as error:
        raise SplatTrainError(
            f"Cannot read {export.path}, from {app.name}: {reason(error)}. Export it again, or as a COLMAP model."
        ) from error
    model = replace(model, photos=with_sound_names(model.photos, export.report))
    check_some_are_left(model.photos, f"{export.path}, from {app.name}", export.report)
    unposed = export.report.unposed
    if unposed and not model.photos:
        raise SplatTrainError(
            f"{export.path}, from {app.name}, has a pose for none of its {len(unposed)} photos. "
            "Align the photos there, and export the result."
        )
    if unposed:
        export.report.warnings.append(f"{app.name} gives no pose for {len(unposed)} photos: {first_few(unposed)}")
    return model

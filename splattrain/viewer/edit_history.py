"""The viewer's edits, their undoing, and saving.

The splat stays in the frame that it was opened in: an edit that would move it is only noted, and is made on saving.
So the page's camera, crop box, ruler and viewpoints hold through every edit.
Most edits only choose rows, so undoing costs little memory.
"""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from splattrain.editing.aligning import levelled, with_up
from splattrain.editing.cutout.cut import stood_on
from splattrain.editing.cutout.masks import own_masks
from splattrain.editing.edits import Editor
from splattrain.editing.evidence import training_photos
from splattrain.editing.measuring import describe_scaling, in_metres, read_length, unit_from, with_unit
from splattrain.export.write import check_output, is_page, warn_of_losses, write_output
from splattrain.formats.splat import stem_of
from splattrain.geometry.bounds import is_background, tilt_of, up_of
from splattrain.geometry.presentation import Presentation
from splattrain.geometry.regions import Box
from splattrain.geometry.splat import Splat, selected
from splattrain.geometry.world import as_vector
from splattrain.scene.scene import Scene
from splattrain.storage.overwrite import OverwritePolicy
from splattrain.storage.privacy import describe_record
from splattrain.storage.save import SaveOptions
from splattrain.storage.splat_file import SplatFile
from splattrain.support.errors import SplatTrainError
from splattrain.support.system import size_text
from splattrain.support.text import excerpt, printable
from splattrain.support.threads import one_torch_thread

_ENDINGS = (".ply", ".html", ".spz", ".sog", ".compressed.ply", ".splat", ".glb", ".usdz")
_PLAIN_NAME = re.compile(r"[^./\\:][^/\\:]*")
_LEVEL_DEGREES = 0.1


class _Version(NamedTuple):
    whole: Splat  # the one that was opened, or the object that was cut out of it
    is_kept: np.ndarray  # of its rows
    is_level: bool = False
    up: np.ndarray | None = None  # if it was set by hand
    foot: np.ndarray | None = None  # of the object, which is saved as the origin
    unit: float | None = None  # in metres, if it was set by hand


class EditHistory:
    def __init__(
        self,
        opened: SplatFile,
        scene: Scene | None,
        path: Path,
        show: Callable[[Splat], None],
        warn: Callable[[str], None],
    ) -> None:
        splat = opened.splat
        self._file = opened
        self.splat = splat.with_world(msgspec.structs.replace(splat.world, up=as_vector(up_of(splat))))
        self._scene = scene
        self._path = path
        self._show = show
        self._warn = warn
        self._versions = [_Version(self.splat, np.ones(len(splat.gaussians), bool))]
        self._undone: list[_Version] = []
        self._on_disk = [(self._versions[0].is_kept, path)]  # files that hold these rows without loss
        self._editor = Editor(warn=warn, progress=self._show_progress)
        self._lock = threading.Lock()
        self._busy = ""

    @property
    def _up_is_a_guess(self) -> bool:
        """Without cameras, nothing tells up from down."""
        splat = self._file.splat
        version = self._versions[-1]
        return not splat.cameras and splat.world.up is None and version.up is None and not version.is_level

    def _describe_tilt(self) -> str:
        if self._up_is_a_guess:
            return "up is a guess"
        tilt = 0 if self._versions[-1].is_level else tilt_of(self.splat)
        return "level" if tilt < _LEVEL_DEGREES else f"saves {tilt:.1f}° off level"

    def describe(self) -> dict[str, object]:
        return {
            "name": printable(f"{stem_of(self._path)}-edited"),
            "endings": _ENDINGS,
            "tilt": self._describe_tilt(),
            "canUndo": len(self._versions) > 1,
            "canRedo": bool(self._undone),
            "busy": self._busy,
        }

    def _show_progress(self, job: str, done: int, total: int, _unit: str) -> None:
        self._busy = f"{job}: {100 * done // total}%"

    @contextlib.contextmanager
    def _working(self, job: str) -> Iterator[None]:
        with self._lock, one_torch_thread():
            self._busy = job
            try:
                yield
            finally:
                self._busy = ""

    def _show_version(self) -> None:
        version = self._versions[-1]
        splat = version.whole
        if version.up is not None:
            splat = with_up(splat, version.up)
        if version.unit is not None:
            splat = with_unit(splat, version.unit)
        self.splat = splat if version.is_kept.all() else selected(splat, version.is_kept)
        self._show(self.splat)

    def _add(self, version: _Version) -> None:
        self._versions.append(version)
        self._undone.clear()

    def _remove(self, job: str, is_removed: np.ndarray) -> str:
        if is_removed.all():
            raise SplatTrainError(f"{job} would leave no Gaussians.")
        if is_removed.any():
            is_kept = self._versions[-1].is_kept.copy()
            is_kept[is_kept] = ~is_removed
            self._add(self._versions[-1]._replace(is_kept=is_kept))
            self._show_version()
        return f"{job} removed {is_removed.sum():,} of {len(is_removed):,} gaussians"

    def clean(self) -> str:
        with self._working("Cleaning"):
            cleaning = self._editor.floaters(self.splat, training_photos(self._file, self._scene))
            return f"{self._remove('Cleaning', cleaning.is_floater)}. {cleaning.verdict}"

    def remove_sky(self) -> str:
        with self._working("Removing the sky"):
            return self._remove("Removing the sky", is_background(self.splat))

    def crop(self, box: Box) -> str:
        with self._working("Cropping"):
            return self._remove("Cropping", ~box.holds(self.splat.gaussians.means))

    def cut_out_object(self) -> str:
        with self._working("Cutting out the object"):
            masks = own_masks(training_photos(self._file, self._scene))
            cut = self._editor.object_in(self.splat, masks, self._path.name)
            is_kept = np.ones(len(cut.splat.gaussians), bool)
            self._add(_Version(cut.splat, is_kept, is_level=True, foot=cut.foot, unit=self._versions[-1].unit))
            self._show_version()
            return " ".join([f"{cut.verdict}.", *cut.doubts])

    def set_scale(self, distance: float, length: str) -> str:
        """`distance` is in the units that the splat was opened in."""
        with self._working("Scaling"):
            unit = unit_from(distance, read_length(length))
            outcome = describe_scaling(self._file.splat, unit)
            self._add(self._versions[-1]._replace(unit=unit))
            self._show_version()
            return outcome

    def level(self) -> str:
        with self._working("Levelling"):
            if self._versions[-1].is_level:
                return "It is level already"
            self._add(self._versions[-1]._replace(is_level=True))
            return f"Turned by {tilt_of(self.splat):.1f}°, so that it is saved as upright as it is shown"

    def set_up(self, direction: np.ndarray) -> str:
        with self._working("Turning"):
            self._add(self._versions[-1]._replace(up=direction))
            self._show_version()
            if self._versions[-1].is_level:
                return "Up is set"
            return "Up is set. Level also turns the saved splat, so that other programs show it upright"

    def undo(self) -> str:
        with self._working("Undoing"):
            if len(self._versions) == 1:
                return "There is nothing to undo"
            self._undone.append(self._versions.pop())
            self._show_version()
            return "Undone"

    def redo(self) -> str:
        with self._working("Redoing"):
            if not self._undone:
                return "There is nothing to redo"
            self._versions.append(self._undone.pop())
            self._show_version()
            return "Redone"

    def file_on_disk(self) -> Path | None:
        """One that holds just the Gaussians that are shown."""
        is_kept = self._versions[-1].is_kept
        return next((path for rows, path in self._on_disk if rows is is_kept and path.exists()), None)

    def _as_saved(self, path: Path, presentation: Presentation) -> Splat:
        version = self._versions[-1]
        splat = replace(self.splat, presentation=presentation)
        if self._up_is_a_guess and not is_page(path):  # a record would pass it off as known
            splat = splat.with_world(self._file.splat.world)
        if version.foot is not None:
            splat = stood_on(splat, version.foot)
        elif version.is_level:
            splat = levelled(splat)
        return splat if version.unit is None else in_metres(splat, version.unit)

    def save(self, name: str, presentation: Presentation) -> str:
        """Only to a new file beside the opened one."""
        if not _PLAIN_NAME.fullmatch(name) or not name.isprintable():
            raise SplatTrainError(f"Cannot save as {excerpt(name)}. Give a plain file name, with no folder.")
        policy = OverwritePolicy(self._path.with_name(name), self._warn, only_new=True)
        options = SaveOptions(kind="edit")
        check_output(policy)
        with self._working("Saving"):
            edited = replace(self._file, splat=self._as_saved(policy.output, presentation))
            path, *records = write_output(edited, policy, options)
            warn_of_losses(edited, path, options, self._warn)
            if name == f"{stem_of(path)}.ply":
                self._on_disk.append((self._versions[-1].is_kept, path))
        saved = [f"Saved {name}: {len(edited.splat.gaussians):,} gaussians, {size_text(path.stat().st_size)}"]
        saved += [f"Saved {record.name}: {describe_record(edited)}" for record in records]
        return ". ".join(saved)

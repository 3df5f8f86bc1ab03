"""Finding each photo's mask, under the naming rules of the common tools."""

import os
from collections import Counter
from pathlib import Path, PurePosixPath

from splattrain.errors import SplatTrainError
from splattrain.scene.layout import reductions
from splattrain.scene.model import Posed, Report
from splattrain.scene.names import Finder, folded, only

_FOLDERS = ("masks", "mask", "segmentation", "dynamic_masks")


def _relative(photo: Posed) -> PurePosixPath:
    return PurePosixPath(photo.name.replace("\\", "/"))


class MaskFinder:
    def __init__(self, roots: list[Path], chosen: Path | None, photos: list[Posed]) -> None:
        """`chosen` is the user's folder, or one mask for all photos. Otherwise look in `roots`."""
        self._finder, self._root, self._single = Finder(), roots[0], None
        self._stems = Counter(folded(_relative(photo).stem) for photo in photos)
        self._matched, self._asked = 0, 0
        if chosen is None:
            found = (reductions(root / name) for root in dict.fromkeys(roots) for name in _FOLDERS)
            self._folders = [sizes[factor] for sizes in found for factor in sorted(sizes)]
            return
        path = next((path for path in (*(root / chosen for root in roots), chosen) if os.path.exists(path)), None)
        if path is None:
            raise SplatTrainError(
                f"The masks {chosen} do not exist. Give --masks a folder, or one image for all photos."
            )
        self._folders, self._single = ([path], None) if path.is_dir() else ([], path)

    def _stated(self, name: str) -> Path:
        first, _, rest = name.replace("\\", "/").partition("/")
        places = [(self._root, name), *((folder, rest) for _, folder in sorted(reductions(self._root / first).items()))]
        for folder, relative in places:
            if relative and (found := self._finder.find(folder, relative)):
                return found
        raise SplatTrainError(
            f"The mask {self._root / name} is missing. Restore it, or train without masks: --no-masks."
        )

    def _in_folders(self, name: PurePosixPath) -> Path | None:
        inner = name.parent.parts
        nestings = [inner, inner[1:]] if inner[:1] == ("images",) else [inner]
        if self._stems[folded(name.stem)] == 1:  # a flat folder cannot tell cam0/1.jpg from cam1/1.jpg
            nestings.append(())
        for top in self._folders:
            for folder in (self._finder.descend(top, parts) for parts in nestings if not {"/", ".."} & set(parts)):
                for stem in (name.name, f"{name.name}.mask", name.stem, f"{name.stem}.mask"):
                    matches = self._finder.with_stem(folder, stem)
                    if found := only(folder, stem, [m for m in matches if m.lower().endswith(".png")] or matches):
                        return found
        return None

    def find(self, photo: Posed, path: Path) -> tuple[Path | None, bool]:
        """The mask of the photo at `path`, and whether black is the part to keep."""
        found = self._single or (self._stated(photo.mask) if photo.mask else self._in_folders(_relative(photo)))
        dynamic = path.with_name(f"dynamic_mask_{path.stem}.png")  # instant-ngp's
        reverse = found is None and os.path.isfile(dynamic)
        self._asked += 1
        self._matched += bool(found or reverse)
        return (dynamic, True) if reverse else (found, False)

    def summarise(self, report: Report) -> None:
        if self._matched:
            report.notes.append(f"Found {self._matched} masks for {self._asked} photos")
        elif self._folders:
            report.warnings.append(
                f"No mask in {self._folders[0]} matches a photo; the mask of a/1.jpg is a/1.jpg.png or a/1.png"
            )

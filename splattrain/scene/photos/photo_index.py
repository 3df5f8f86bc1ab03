"""Photos by their last names, for when a model does not say rightly which folder each is in."""

from collections import defaultdict
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath

from splattrain.scene.names import as_posix, folded, is_elsewhere, is_photo
from splattrain.scene.search import search


def _is_in_order_among(wanted: list[str], folders: list[str]) -> bool:
    remaining = iter(folders)
    return all(folder in remaining for folder in wanted)


def _shared_ending(one: list[str], other: list[str]) -> int:
    pairs = zip(reversed(one), reversed(other), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


class PhotoIndex:
    """The folder is searched when the first name is looked up."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for path in search(self._folder).photos:
            by_stem[folded(path.stem)].append(path)
        return by_stem

    @cached_property
    def _folder_names(self) -> set[str]:
        return {folded(path.parent.name) for paths in self._by_stem.values() for path in paths}

    def _folders_of(self, path: Path) -> list[str]:
        return [folded(part) for part in (self._folder.name, *path.parent.relative_to(self._folder).parts)]

    def _with_last_name(self, name: PurePosixPath) -> list[Path]:
        paths = self._by_stem.get(folded(name.stem if is_photo(name.name) else name.name), [])
        with_same_ending = [path for path in paths if folded(path.name) == folded(name.name)]
        return with_same_ending or paths

    def files_for(self, name: str) -> list[Path]:
        """Those that fit it best. No file of cam1 fits cam0/1.jpg."""
        paths = self._with_last_name(as_posix(name))
        folders = [folded(part) for part in as_posix(name).parent.parts]
        if not is_elsewhere(name):
            return [path for path in paths if _is_in_order_among(folders, self._folders_of(path))]
        # A path from another machine, of which only the last folders may be here, or none.
        shared = [_shared_ending(folders, self._folders_of(path)) for path in paths]
        if not any(shared) and folders and folders[-1] in self._folder_names - {folded(self._folder.name)}:
            return []
        return [path for path, count in zip(paths, shared, strict=True) if count == max(shared)]
